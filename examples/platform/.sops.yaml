creation_rules:
  - path_regex: secrets/.*\.yaml$
    encrypted_regex: ^(data|stringData)$
    age: age1w24mz8xyh94jx9nck0verq7acys2q8reswa3lw05lj9ydzslw5fqe9p2h7
