"""Dry runs and the validation of studies. Nothing is trained."""

import pytest

import footfall
from footfall_core.errors import OutputError, SettingsError

LONG_AXIS = list(range(1, 999))


def list_planned_trials(study, dataset_directory, tmp_path, **overrides):
    return footfall.sweep(study, dataset_directory, out=tmp_path / "sweep", dry_run=True, **overrides)[
        "trials"
    ]


def test_dry_run_lists_grid_candidates_and_seed_trials(multi_domain_dataset, tmp_path):
    labels = [trial["trial"] for trial in list_planned_trials("ds-hrnn-main", multi_domain_dataset, tmp_path)]
    # Six models have 3 widths, ds-hrnn has 27 candidates, and all seven have 5 seeds.
    assert len(labels) == 6 * 3 + 27 + 7 * 5
    assert "ds-hrnn width=300 supplementary=0.01 regularizer=0 seed=0" in labels
    assert not (tmp_path / "sweep").exists()


def test_override_replaces_grid_axis(multi_domain_dataset, tmp_path):
    trials = list_planned_trials("ds-hrnn-main", multi_domain_dataset, tmp_path, width="100", seeds="0,1")
    assert len(trials) == 9 + 7 * 2


def test_trial_name_ignores_value_syntax_and_epoch_limit(multi_behavior_dataset, tmp_path):
    main_trials = list_planned_trials("bar-main", multi_behavior_dataset, tmp_path, seeds=[3], epochs=7)
    width_trials = list_planned_trials(
        "bar-dimension", multi_behavior_dataset, tmp_path, seeds="3", learning_rate="1e-3"
    )
    main_run_names = {trial["run"] for trial in main_trials}
    models = ("gru4rec", "caser", "nextitnet", "srgnn", "sasrec", "sasrec+bar")
    expected_labels = {f"{model} width=64 seed=3" for model in models}
    assert {trial["trial"] for trial in width_trials if trial["run"] in main_run_names} == expected_labels


@pytest.mark.parametrize(
    ("study_text", "expected_message"),
    [
        ("models: [sasrek]", 'Did you mean "sasrec"'),
        ("seeds: [1]", "names no models"),
        ("models: [sasrec]\ngird: {}", 'Did you mean "grid"'),
        ("models: [gru4rec]\ngrid: {heads: [1, 2]}", 'Unknown setting "heads"'),
        ("models: [sasrec]\ngrid: {width: [8, 9]}", "width cannot be"),
        ("models: [sasrec]\ngrid: {width: []}", "grid.width cannot be"),
        ("models: [sasrec]\ngrid: {epochs: [1, 2]}", "same for all trials"),
        ("models: [sasrec]\nvary: {width: [8, 8]}", "twice"),
        ("models: [sasrec]\nsettings: {seed: 1}", "seeds="),
        ("models: [sasrec]\nseeds: [1, 1]", "seed 1 twice"),
        ("models: [sasrec]\nsearch: {dropout: {low: 0, high: 2}}", "dropout cannot be"),
        ("models: [sasrec]\nsearch: {dropout: {low: 0, high: 0.5, log: true}}", "above 0"),
        ("models: [sasrec]\nclaims: [sasrec]", "two sides"),
        ("models: [sasrec]\nclaims: [width=8 > width=4]", "not under vary"),
        ("models: [sasrec]\ntables: [{metrics: [ndcg]}]", "Unknown metric"),
        ("models: [sasrec]\nvary: {behavior_count: [2, null]}", "excludes none"),
        ("models: [ds-hrnn]", "would not be comparable|two or more domains"),
        (f"models: [sasrec]\ngrid: {{window: {LONG_AXIS}, batch: {LONG_AXIS}}}", "over 100,000"),
    ],
    ids=lambda value: value[:40],
)
def test_sweep_rejects_invalid_study(multi_behavior_dataset, tmp_path, study_text, expected_message):
    (tmp_path / "study.yaml").write_text(study_text)
    with pytest.raises(SettingsError, match=expected_message):
        footfall.sweep(tmp_path / "study.yaml", multi_behavior_dataset, out=tmp_path / "sweep")
    assert not (tmp_path / "sweep").exists()


def test_sweep_rejects_unknown_study(multi_behavior_dataset, tmp_path):
    with pytest.raises(SettingsError, match='Did you mean "bar-main"'):
        footfall.sweep("bar-mian", multi_behavior_dataset, out=tmp_path)


def test_sweep_rejects_nonempty_output_directory(multi_behavior_dataset):
    with pytest.raises(OutputError, match="contains other files"):
        footfall.sweep("bar-main", multi_behavior_dataset, out=multi_behavior_dataset)
