# Cameras send to Orthanc, Orthanc routes to the node, and the results return to Orthanc.
# docs/install.md has the commands.
name: retinode

services:
  node:
    build: { context: .., dockerfile: docker/Dockerfile }
    restart: unless-stopped
    init: true
    stop_grace_period: 60s
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    environment:
      RETINODE_CONFIG: /etc/retinode.toml
      RETINODE_DATABASE_URL: postgresql://retinode@postgres/retinode
      PGPASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD in docker/.env}
      TZ: ${TZ:-UTC}
    volumes:
      - ./retinode.toml:/etc/retinode.toml:ro
      - node:/data
    ports: ["127.0.0.1:8080:8080"]
    depends_on:
      postgres: { condition: service_healthy }

  postgres:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: retinode
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD in docker/.env}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, retinode]
      interval: 5s
      retries: 24

  orthanc:
    image: jodogne/orthanc:1.12.4
    restart: unless-stopped
    command: [/etc/retinode/orthanc.json]
    environment:
      ORTHANC_PASSWORD: ${ORTHANC_PASSWORD:?set ORTHANC_PASSWORD in docker/.env}
      TCP_NODELAY: "1"
    volumes:
      - ./orthanc:/etc/retinode:ro
      - orthanc:/var/lib/orthanc/db
    ports: ["${DICOM_ADDRESS:-127.0.0.1}:4242:4242", "127.0.0.1:8042:8042"]
    depends_on:
      node: { condition: service_healthy }

volumes:
  node:
  postgres:
  orthanc:
