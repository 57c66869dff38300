# Only a comment.
---
apiVersion: example.test/v1
kind: Scalars
metadata: {name: scalars}
truths: [yes, No, ON, off, y, N, True, FALSE, tRue, "yes", nO]
nothing: [~, null, Null, NULL, nULL, ""]
empty:
integers: [0400, 0o17, 0x1F, -0x1f, 0b101, -0b11, 1_000, +12, -0, 089, 00, 9223372036854775807]
floats: [1.0, 1.50, 1e3, 1E-2, .5, -.5, 5., +1.5e+2, 1_0.5, 6.02e23]
dashes: [é, -, -f, -]
text: [=, 1:30, 190:20:30, 1.2.3, 2020-01-01, 2001-12-14t21:59:43.10-05:00, 0x, 1e, ., -, _1, 1,2, 0.0.0.0/0, 100m, 1Gi, <<]
tagged: [!!str 5, !!int "7", !!float 3, !!binary aGVsbG8=, !!bool "true", !!null "", !custom thing]
keys: {on: a, 80: b, 1.5: c, 0x10: d, "no": e}
escapes: ["\t\x41\u00e9\U0001F600\_\N\e", 'it''s', "a\
  b"]
twice: 1
twice: 2
---
---
apiVersion: example.test/v1
kind: Blocks
metadata:
  name: blocks
literal: |
  one

    two
  # not a comment
strip: |-
  text

keep: |+
  text

folded: >
  one
  two

    three
  four
indented: |2
    four
plain: one
  two

  three
url: http://example.test/#fragment # a comment
? explicit
: key
base: &base {a: 1, b: 1}
more: &more {b: 2, c: 2}
merged: {<<: [*base, *more], a: 3}
late: {a: 3, <<: *base}
alias: *base
nested:
- - a
  - b
- {a, b: }
-
...
--- # a comment
apiVersion: v1
kind: List
items:
- {apiVersion: v1, kind: ConfigMap, metadata: {name: first}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleList
items:
- metadata: {name: second}
