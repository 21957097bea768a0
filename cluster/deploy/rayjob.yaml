# Trains one run on a dedicated cluster, under KubeRay 1.6 or newer. Set the image and the two URIs, then:
#   kubectl create secret generic footfall-storage --from-env-file=keys.env    (AWS_ACCESS_KEY_ID and so on)
#   kubectl apply -f cluster/deploy/rayjob.yaml
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: footfall-train
spec:
  entrypoint: >-
    python -m footfall train s3://BUCKET/ub/bar-data --model sasrec+bar --out s3://BUCKET/ub/bar-run
    --workers 4 min_workers=2 threads=4
  backoffLimit: 3 # if the head is lost, a new cluster resumes the run
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 600
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions:
      mode: token
    headGroupSpec:
      serviceType: ClusterIP # reach the dashboard with kubectl port-forward
      rayStartParams:
        num-cpus: "0"
      template:
        spec:
          containers:
            - name: head
              image: IMAGE
              envFrom: &keys
                - secretRef:
                    name: footfall-storage
              resources:
                limits:
                  cpu: "2"
                  memory: 8Gi
    workerGroupSpecs:
      - groupName: workers
        replicas: 4
        minReplicas: 4
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: worker
                image: IMAGE
                envFrom: *keys
                resources:
                  limits:
                    cpu: "4"
                    memory: 16Gi
                    nvidia.com/gpu: "1"
