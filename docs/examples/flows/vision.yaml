# A fourth partner. Applying these definitions requires no restart.
schemas:
  vision:
    delimiter: ";"
    fields:
      - {name: claim, type: string}
      - {name: patient, type: string}
      - {name: date, type: date, format: "%d.%m.%Y"}
      - {name: total, type: number, decimalChar: ","}
mappings:
  vision-to-common: {kind: '"vision"'}
routes:
  - {name: vision, pattern: "vision%", flow: standard, source_schema: vision, mapping: vision-to-common}
