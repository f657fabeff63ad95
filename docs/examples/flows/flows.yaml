# Three partners send claims in three formats. One flow converts them to one tab-delimited format.
schemas:
  clinic:
    fields:
      - {name: claim_id, type: string, constraints: {required: true}}
      - {name: first_name, type: string}
      - {name: last_name, type: string}
      - {name: service_date, type: date, format: "%m/%d/%Y"}
      - {name: units, type: integer}
      - {name: unit_price, type: number}
  dental:
    fields:
      - {name: Claim No, type: string, constraints: {required: true}}
      - {name: Patient, type: string}
      - {name: Date, type: date}
      - {name: Amount, type: number}
  pharmacy:
    format: fixed
    fields:
      - {name: id, type: string, width: 8, constraints: {required: true}}
      - {name: patient, type: string, width: 20}
      - {name: date, type: date, format: "%Y%m%d", width: 8, constraints: {required: true}}
      - {name: cents, type: integer, width: 7, constraints: {required: true}}
      - {name: code, type: string, width: 1}
  common:
    format: tsv
    fields:
      - {name: claim, type: string}
      - {name: patient, type: string}
      - {name: date, type: date}
      - {name: kind, type: string}
      - {name: total, type: number, scale: 2}
  review:
    fields:
      - {name: claim, type: string}
      - {name: total, type: number, scale: 2}
      - {name: origin, type: string}

mappings:
  clinic-to-common:
    claim: upper(claim_id)
    patient: last_name + ", " + first_name
    date: service_date
    kind: '"medical"'
    total: round(units * unit_price, 2)
  dental-to-common: # patient and date are copied by name
    claim: field("Claim No")
    kind: '"dental"'
    total: Amount
  pharmacy-to-common:
    claim: '"RX-" + id'
    kind: '{"G": "generic", "B": "brand"}[code] ?? "other"'
    total: cents / 100
  clinic-to-review:
    claim: upper(claim_id)
    total: round(units * unit_price, 2)
    origin: concat(file.name, ":", file.line)

targets:
  warehouse: {path: "{{file.stem}}.tsv"}
  review: {db_env: REVIEW_DB, table: large_claims, key: [claim]}

flows:
  standard: {target_schema: common, target: warehouse}
  audited:
    source_schema: clinic
    outputs:
      - {mapping: clinic-to-common, target_schema: common, target: warehouse}
      - {where: units * unit_price > 1000, mapping: clinic-to-review, target_schema: review, target: review}

routes:
  - {name: audit, pattern: "clinic-audit%", flow: audited}
  - {name: clinic, pattern: "clinic%.csv", flow: standard, source_schema: clinic, mapping: clinic-to-common, max_rejects: 10}
  - {name: dental, pattern: "dental%.xlsx", flow: standard, source_schema: dental, mapping: dental-to-common}
  - {name: pharmacy, pattern: "rx%.txt", flow: standard, source_schema: pharmacy, mapping: pharmacy-to-common}
