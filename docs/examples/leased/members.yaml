fields:
  - {name: id, type: integer, constraints: {required: true}}
  - {name: city, type: string, constraints: {required: true}}
  - {name: age, type: integer, constraints: {minimum: 0}}
  - {name: calls, type: integer}
  - {name: called_by, type: string}
