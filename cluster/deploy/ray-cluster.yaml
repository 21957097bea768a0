# A cluster on EC2, for Ray's launcher. Set the image and the instance profile, then:
#   ray up cluster/deploy/ray-cluster.yaml
#   ray dashboard cluster/deploy/ray-cluster.yaml     tunnels the job server to this machine, over ssh
cluster_name: footfall
auth_mode: token # `ray up` gives the cluster the token in ~/.ray/auth_token
max_workers: 4
idle_timeout_minutes: 10

provider:
  type: aws
  region: us-east-1
auth:
  ssh_user: ubuntu

docker:
  image: IMAGE
  container_name: footfall
  run_options:
    - --ulimit=nofile=65536:65536

head_node_type: head
available_node_types:
  head:
    resources: { CPU: 0 }
    node_config:
      InstanceType: m6i.xlarge
      # The role must read and write the bucket. The head node's must also start instances and pass the role.
      IamInstanceProfile: &profile { Name: PROFILE }
      BlockDeviceMappings: &disk
        - { DeviceName: /dev/sda1, Ebs: { VolumeSize: 200 } }
  worker:
    min_workers: 0
    max_workers: 4
    resources: { CPU: 8, GPU: 1 }
    node_config:
      InstanceType: g5.2xlarge
      IamInstanceProfile: *profile
      BlockDeviceMappings: *disk

setup_commands: []
head_setup_commands: []
head_start_ray_commands:
  - ray stop
  - ray start --head --port=6379 --dashboard-host=127.0.0.1 --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
