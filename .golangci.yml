version: "2"
linters:
  default: standard
  enable: [bodyclose, copyloopvar, depguard, errorlint, forbidigo, gocritic, misspell, nilerr, nolintlint, revive, unconvert, unparam, usestdlibvars]
  settings:
    depguard:
      rules:
        # A pkg is an import path prefix, unless it ends in $.
        sdk:
          files: ["**/client/**", "**/agent/**", "**/internal/protocol/**", "!$test"]
          deny:
            - {pkg: github.com/hashicorp/raft, desc: the SDK must not link Raft}
            - {pkg: github.com/cockroachdb/pebble, desc: the SDK must not link the storage engine}
            - {pkg: github.com/xuri, desc: the SDK must not link Excel support}
            - {pkg: github.com/parquet-go, desc: the SDK must not link Parquet support}
            - {pkg: github.com/minio/minio-go, desc: the SDK must not link S3 support}
            - {pkg: database/sql, desc: the SDK must not link SQL support}
            - {pkg: github.com/sluice/sluice/internal/data/table$, desc: the SDK must not link Excel support}
            - {pkg: github.com/sluice/sluice/internal/data/table/xlsx, desc: the SDK must not link Excel support}
            - {pkg: github.com/sluice/sluice/internal/data/table/sqltable, desc: the SDK must not link SQL support}
            - {pkg: github.com/sluice/sluice/internal/flow, desc: flows depend on the SDK}
        deterministic-core:
          files: ["**/internal/fsm/**", "**/internal/scheduler/**", "**/internal/leader/**", "!$test"]
          deny:
            - {pkg: os, desc: the deterministic core must not perform I/O}
            - {pkg: net, desc: the deterministic core must not perform I/O}
            - {pkg: math/rand, desc: randomness would make replicas diverge}
            - {pkg: crypto/rand, desc: randomness would make replicas diverge}
            - {pkg: github.com/cockroachdb/pebble, desc: access storage through the KV interface}
        below-sdk:
          files: ["**/internal/protocol/**", "**/internal/data/**", "!$test"]
          deny:
            - {pkg: github.com/sluice/sluice/client, desc: protocol and data are lower layers than the SDK and flows}
            - {pkg: github.com/sluice/sluice/agent, desc: protocol and data are lower layers than the SDK and flows}
            - {pkg: github.com/sluice/sluice/internal/flow, desc: protocol and data are lower layers than the SDK and flows}
        below-coordinator:
          files: ["**/client/**", "**/agent/**", "**/internal/protocol/**", "**/internal/data/**", "**/internal/flow/**", "**/internal/web/**", "!$test"]
          deny:
            - {pkg: github.com/sluice/sluice/coordinator, desc: the coordinator depends on this layer; use its gRPC API}
        below-dashboard:
          files: ["$all", "!**/coordinator/dashboard/**", "!**/internal/web/**", "!$test"]
          deny:
            - {pkg: github.com/sluice/sluice/internal/web, desc: only coordinator/dashboard may link the dashboard}
        below-cli:
          files: ["$all", "!**/cmd/sluice/**", "!**/internal/cli/**", "!$test"]
          deny:
            - {pkg: github.com/sluice/sluice/internal/cli, desc: only cmd/sluice may import the CLI}
        product-code:
          files: ["$all", "!**/internal/test/**", "!$test"]
          deny:
            - {pkg: github.com/sluice/sluice/internal/test/, desc: only tests and benchmarks may import test packages}
    forbidigo:
      forbid:
        - {pattern: '^time\.(Now|Since|Until|Sleep|After|AfterFunc|Tick|NewTimer|NewTicker)$', msg: the deterministic core must receive the time as a parameter}
    errcheck:
      exclude-functions: [fmt.Fprint, fmt.Fprintf, fmt.Fprintln]
  exclusions:
    presets: [std-error-handling]
    rules:
      - {linters: [forbidigo], path-except: 'internal/(fsm|scheduler|leader)/'}
      - {linters: [forbidigo], path: _test\.go}
formatters:
  enable: [gofmt, goimports]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
