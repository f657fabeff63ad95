version: v2
modules:
  - path: proto
    lint:
      use: [STANDARD, COMMENTS]
    breaking:
      use: [FILE]
      # The level is a hint for retries, and affects neither the wire format nor generated signatures.
      except: [RPC_SAME_IDEMPOTENCY_LEVEL]
  # Log and disk messages sit beside the Go package that owns them.
  - path: coordinator/internal/fsm
    lint:
      use: [BASIC]
      except: [PACKAGE_DIRECTORY_MATCH]
    # No other program imports them, so only their encoding is fixed.
    breaking:
      use: [WIRE]
