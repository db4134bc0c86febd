# Temporal and the workers on one machine. docs/deploy.md says how to use it.
name: cofferdam

x-worker: &worker
  restart: unless-stopped
  init: true
  cap_drop: [ALL]
  stop_grace_period: 1m
  depends_on:
    temporal: {condition: service_healthy}

services:
  temporal:
    image: temporalio/temporal:1.9.1
    command: [server, start-dev, --ip=0.0.0.0, --db-filename=/home/temporal/temporal.db]
    restart: unless-stopped
    # It has no authentication, so only this machine may reach it.
    ports: ["127.0.0.1:7233:7233", "127.0.0.1:8233:8233"]
    volumes: ["temporal:/home/temporal"]
    healthcheck:
      test: [CMD, temporal, operator, cluster, health]
      interval: 5s

  worker:
    <<: *worker
    build: {context: ../.., dockerfile: examples/deploy/worker.Dockerfile}
    # bubblewrap makes namespaces and mounts /proc, which Docker's own profiles forbid.
    security_opt: [no-new-privileges, seccomp=unconfined, apparmor=unconfined, systempaths=unconfined]
    env_file: [{path: worker.env, required: false}]
    environment: {TEMPORAL_ADDRESS: "temporal:7233"}
    volumes: ["./workflows:/etc/cofferdam/workflows:ro", "worker:/home/cofferdam"]

  cartography-worker:
    <<: *worker
    profiles: [cartography]
    build: {context: ../.., dockerfile: examples/deploy/cartography-worker.Dockerfile}
    security_opt: [no-new-privileges]
    env_file: [{path: cartography.env, required: false}]
    environment: {TEMPORAL_ADDRESS: "temporal:7233"}

volumes:
  temporal:
  worker:
