apiVersion: v1
kind: Secret
metadata:
    name: database
stringData:
    DATABASE_PASSWORD: ENC[AES256_GCM,data:IBO+d11gjTfL+SXEDnhZa5K5tnPDpSoT,iv:Gxjpi/nWSezkxTl6T23wa1EqhYAwx9EqeuGY3Dbq/K0=,tag:STO8V6z8Vs3qJhPPIXzuBg==,type:str]
sops:
    age:
        - enc: |
            -----BEGIN AGE ENCRYPTED FILE-----
            YWdlLWVuY3J5cHRpb24ub3JnL3YxCi0+IFgyNTUxOSB2Nkx0M05hR2JZUGVKWTQ3
            bnhzcVdsL1JJL1VheHRkRDNnSWtQQlpFWm1RCnhaaU81WkVUOGtHYVBBR1JiOFJB
            OU1pelVzUTQxaWpRcWZyWUw3OTRSVVUKLS0tIGZobWRQd2NUbVBrY1NUVktuaHBx
            dXZiaTF6RzRNWE1PbytUWWZ4ZlhEbFkKR1BAMIMQPhJOe3H4QfpcC7Qfm3DTzkIV
            ob10cIz6nsj430jale1Ljyvr/7QH12djEkjF4FYAVac5nns9rAyzUg==
            -----END AGE ENCRYPTED FILE-----
          recipient: age1w24mz8xyh94jx9nck0verq7acys2q8reswa3lw05lj9ydzslw5fqe9p2h7
    encrypted_regex: ^(data|stringData)$
    lastmodified: "2027-01-02T06:10:30Z"
    mac: ENC[AES256_GCM,data:aKZgsaD+0o0v5FkIFli90VTKInimblrP61Yv8Mklj3D+O2vpyVWNC1AwOuKqt/+aaHf0jUgQ4t4cJ/9VsW6QYL0nnWUXEElcoQDInPT3o/ggJpQVXmBElnAgF5VbwG0OQumrzu9T8Dq7hTCPXZ2QhhA2WG5pzJCA7qeVTdwga6A=,iv:R6lGPElGyMPk7MlO369OiSGzclOVtl1R6xxOL//GSJY=,tag:m/sKlkw1AO34yOqto7dwGA==,type:str]
    version: 3.13.1
