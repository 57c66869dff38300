"""The operator of the benchmark's platform. It marks each new pod, and calls each Site ready."""

import kopf


@kopf.on.startup()
def configure(settings: kopf.OperatorSettings, **_: object) -> None:
    settings.posting.enabled = False
    settings.admission.server = kopf.WebhookServer(
        addr="0.0.0.0", port=9443, certfile="/code/tls.crt", pkeyfile="/code/tls.key"
    )


@kopf.on.mutate("v1", "pods", id="mark")
def mark(patch: kopf.Patch, **_: object) -> None:
    patch.metadata.annotations["mark"] = "marked"


@kopf.on.create("sites.platform.test")
def publish(patch: kopf.Patch, **_: object) -> None:
    patch.status["conditions"] = [{"type": "Ready", "status": "True", "reason": "Published"}]
