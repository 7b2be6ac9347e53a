# echo "DOCKER_GID=$(stat -c %g /var/run/docker.sock)" > .env && docker compose up -d --build
name: gatekeeper

# Trials listen on the host's loopback, so everything shares the host's network and binds to that.
x-service: &service
  network_mode: host
  restart: unless-stopped

x-gatekeeper: &gatekeeper
  <<: *service
  image: lane-gatekeeper
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  controller:
    <<: *gatekeeper
    build: {context: .., dockerfile: deploy/Dockerfile}
    pid: host   # to see whether other work keeps the engine waiting for a CPU
    group_add: ["${DOCKER_GID:?set it to the group id of the Docker socket}"]
    environment: {GATEKEEPER_DATABASE: ""}   # SQLite, unless compose.postgres.yaml is added
    stop_grace_period: 30m   # a stop during a run restores the lane first
    volumes:
      - ./gatekeeper.yaml:/etc/gatekeeper/gatekeeper.yaml:ro
      - state:/var/lib/gatekeeper
      - ${DOCKER_SOCKET:-/var/run/docker.sock}:/var/run/docker.sock
    # To read GPU memory, with the NVIDIA container toolkit:
    # deploy: {resources: {reservations: {devices: [{driver: nvidia, count: all, capabilities: [gpu, utility]}]}}}

  router:
    <<: *gatekeeper
    pull_policy: never   # the controller's build makes it
    command: [router]
    stop_grace_period: 70s
    volumes:
      - ./gatekeeper.yaml:/etc/gatekeeper/gatekeeper.yaml:ro
      - state:/var/lib/gatekeeper

  prometheus:
    <<: *service
    image: prom/prometheus:v3.5.0
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --web.listen-address=127.0.0.1:9090
    volumes: ["./prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]

  alertmanager:
    <<: *service
    image: prom/alertmanager:v0.28.1
    command:
      - --config.file=/etc/alertmanager/alertmanager.yml
      - --storage.path=/alertmanager
      - --web.listen-address=127.0.0.1:9093
      - --cluster.listen-address=
    volumes: ["./prometheus:/etc/alertmanager:ro", "alertmanager:/alertmanager"]

  grafana:
    <<: *service
    image: grafana/grafana:12.1.0
    environment: {GF_SERVER_HTTP_ADDR: 127.0.0.1}
    volumes:
      - ./grafana/datasource.yml:/etc/grafana/provisioning/datasources/gatekeeper.yml:ro
      - ./grafana/provider.yml:/etc/grafana/provisioning/dashboards/gatekeeper.yml:ro
      - ./grafana/dashboard.json:/etc/grafana/dashboards/gatekeeper.json:ro
      - grafana:/var/lib/grafana

volumes: {state: {}, prometheus: {}, alertmanager: {}, grafana: {}}
