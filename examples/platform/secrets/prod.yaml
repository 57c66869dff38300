apiVersion: v1
kind: Secret
metadata:
    name: database
stringData:
    DATABASE_PASSWORD: ENC[AES256_GCM,data:fVPHQ5KAs04/vzKBZz54z4hVFTyZ,iv:8xCcO/K6EUdtzpDuL3GCT7XBuhFhEnP2VuwbDSIzFB0=,tag:ma+LZs8ce5Qk36U2WTdaYA==,type:str]
sops:
    age:
        - enc: |
            -----BEGIN AGE ENCRYPTED FILE-----
            YWdlLWVuY3J5cHRpb24ub3JnL3YxCi0+IFgyNTUxOSBGY0NyUm45dGdqQUsvODBB
            OURLL3J3ZXpkbWNWU0dCMS80YmZ0bGZRRW1nCjBjNzVvb2ZNdzBCajlWdUVlV2RF
            cVFZSk9tZjlTUmIwS09sSlV0dlF2UVEKLS0tIGZrQi9YUGVGV0VqWk9YbTFUYWlq
            S3Q3SjV6VFpKT2oyYnNNTGo1d1duREEKkiKS05hQrN4WAkz9hkiIbC2aMy1gvBDw
            sU9zUiZ1fQcnGxYBwa1x96OcgbigxxOpYbi4hhxgLb26cl0SoQUrsg==
            -----END AGE ENCRYPTED FILE-----
          recipient: age1w24mz8xyh94jx9nck0verq7acys2q8reswa3lw05lj9ydzslw5fqe9p2h7
    encrypted_regex: ^(data|stringData)$
    lastmodified: "2027-01-02T06:10:30Z"
    mac: ENC[AES256_GCM,data:tDeMUODjzQiQ1SnNBkZBHGHu1faNR8egwBPCUCURr/9z0iOcTHfCFQ6/SCK7eSimBgBbCiEPBwWdmVanM7ltU/ECI011FiW4ZcDS+OeSfDwbQzLdxClGxNKvsMNogwpKL9SXzGWfR4rOYoQ1BTPmaqMSwflj7ya0CrjJ+Pxpwxk=,iv:Cwyflkl6jSxyqeFerFr9KBaVQjINNxRKLSEStr3piVY=,tag:RDaqJYqjwLCP5e03wfpWLw==,type:str]
    version: 3.13.1
