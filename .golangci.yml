version: "2"

linters:
  enable: [bodyclose, depguard, errorlint, misspell, nolintlint, revive, unconvert, unparam, usestdlibvars]
  exclusions:
    presets: [std-error-handling]
  settings:
    # Imports point down the list: cmd, troupe, node, config, gateway, actors, connectors, cluster, storage, engine, codecs.
    depguard:
      rules:
        node:
          files: ["${base-path}/node/**", "!$test"]
          deny:
            - pkg: troupe$
        config:
          files: ["${base-path}/config/**", "!$test"]
          deny:
            - pkg: troupe$
            - pkg: troupe/node
        gateway:
          files: ["${base-path}/gateway/**", "!$test"]
          deny:
            - pkg: troupe$
            - pkg: troupe/node
            - pkg: troupe/config
        actors:
          files: ["${base-path}/actors/**", "!$test"]
          deny:
            - pkg: troupe$
            - pkg: troupe/node
            - pkg: troupe/config
            - pkg: troupe/gateway
        connectors:
          files: ["${base-path}/connectors/**", "!$test"]
          deny:
            - pkg: troupe$
            - pkg: troupe/node
            - pkg: troupe/config
            - pkg: troupe/gateway
            - pkg: troupe/actors
        cluster:
          files: ["${base-path}/cluster/**", "!$test"]
          deny:
            - pkg: troupe$
            - pkg: troupe/node
            - pkg: troupe/config
            - pkg: troupe/gateway
            - pkg: troupe/actors
            - pkg: troupe/connectors
        storage:
          files: ["${base-path}/storage/**", "!$test"]
          deny:
            - pkg: troupe$
            - pkg: troupe/node
            - pkg: troupe/config
            - pkg: troupe/gateway
            - pkg: troupe/actors
            - pkg: troupe/connectors
            - pkg: troupe/cluster
        engine:
          files: ["${base-path}/engine/**", "!$test"]
          deny:
            - pkg: troupe$
            - pkg: troupe/node
            - pkg: troupe/config
            - pkg: troupe/gateway
            - pkg: troupe/actors
            - pkg: troupe/connectors
            - pkg: troupe/cluster
            - pkg: troupe/storage
            - pkg: net
            - pkg: github.com/asynkron
            - pkg: github.com/twmb
        codecs:
          files: ["${base-path}/codecs/**", "!$test"]
          deny:
            - pkg: troupe$
            - pkg: troupe/node
            - pkg: troupe/config
            - pkg: troupe/gateway
            - pkg: troupe/actors
            - pkg: troupe/connectors
            - pkg: troupe/cluster
            - pkg: troupe/storage
            - pkg: troupe/engine

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [troupe]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
