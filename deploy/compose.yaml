# Three coordinators and two agents. Build the image first (see Dockerfile), then run in this directory:
#
#   mkdir -m 700 secrets && sluice cluster keygen --out secrets/cluster.key && chmod 644 secrets/cluster.key
#   docker compose up -d a b c
#   docker compose exec -T a /sluice token create --name agents --role agent --queue sluice.flows > secrets/agent.url
#   docker compose up -d
#
# The containers' user must be able to read both files. The directory's mode denies access to other host users.
x-coordinator: &coordinator
  image: sluice
  restart: unless-stopped
  secrets: [cluster.key]
  environment:
    SLUICE_DATA: /data
    SLUICE_LISTEN: 0.0.0.0:7420
    SLUICE_HTTP: 0.0.0.0:7421
    SLUICE_PEERS: a:7420,b:7420,c:7420
    SLUICE_CLUSTER_KEY: /run/secrets/cluster.key
    SLUICE_URL_FILE: /data/admin.url

services:
  a:
    <<: *coordinator
    command: [coordinator, "--advertise=a:7420"]
    volumes: ["a:/data"]
    ports: ["127.0.0.1:7420:7420", "127.0.0.1:7421:7421"]
  b:
    <<: *coordinator
    command: [coordinator, "--advertise=b:7420"]
    volumes: ["b:/data"]
  c:
    <<: *coordinator
    command: [coordinator, "--advertise=c:7420"]
    volumes: ["c:/data"]
  agent:
    # To run your own command, use an image that contains it: [agent, QUEUE, --, COMMAND...]
    image: sluice
    command: [agent, --flows]
    # This also restarts a drained agent, so stop one with `docker compose stop`.
    restart: unless-stopped
    stop_grace_period: 30s
    secrets: [agent.url]
    environment:
      SLUICE_URL_FILE: /run/secrets/agent.url
    deploy:
      replicas: 2

volumes:
  a:
  b:
  c:

secrets:
  cluster.key:
    file: secrets/cluster.key
  agent.url:
    file: secrets/agent.url
