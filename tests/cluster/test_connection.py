"""The private cluster of a command uses only loopback, and leaves no process or file."""

import ipaddress

from tests.cluster.commands import MonitoredCommand


def is_loopback(address_text):
    address = ipaddress.ip_address(address_text)
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def test_demo_outperforms_popular_on_loopback_and_cleans_up(tmp_path):
    command = MonitoredCommand(tmp_path)
    with command.start("demo") as process:
        addresses = command.collect_ip_addresses(process)
        output = command.read_output()
        assert process.returncode == 0, output
        assert not command.find_processes()
    metric_rows = [line.split() for line in output.splitlines() if line.startswith(("footfall ", "popular "))]
    hit_rates = {row[0]: float(row[4]) for row in metric_rows}
    assert hit_rates["footfall"] > 2 * hit_rates["popular"]
    assert "generated" in output
    assert f">{hit_rates['footfall']:.4f}<" in (tmp_path / "footfall-demo.html").read_text()
    assert {is_loopback(address) for address in addresses} == {True}, addresses
    assert not list(command.home_directory.iterdir())
