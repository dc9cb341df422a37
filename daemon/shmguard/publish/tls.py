"""The certificate of the HTTP port."""

import ssl

from shmguard.config import Config
from shmguard.errors import ShmguardError


def tls_context(config: Config) -> ssl.SSLContext | None:
    if not config.tls_cert:
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    try:
        for key, path in (("cert", config.tls_cert), ("key", config.tls_key)):
            reading = f"web.tls_{key}_file {path}"
            open(path, "rb").close()  # ssl would not say which of the two is missing
        reading = f"web.tls_cert_file {config.tls_cert} with {reading}"
        # With a password given, an encrypted key is an error and not a prompt.
        context.load_cert_chain(config.tls_cert, config.tls_key, password="")
        if config.tls_client_ca:
            reading = f"web.tls_client_ca_file {config.tls_client_ca}"
            context.load_verify_locations(config.tls_client_ca)
            context.verify_mode = ssl.CERT_REQUIRED
    except ssl.SSLError as error:
        why = "expected PEM, and a key without a passphrase"
        if error.reason in ("KEY_VALUES_MISMATCH", "NO_CERTIFICATE_ASSIGNED"):
            why = "the key does not belong to the certificate"
        raise ShmguardError(f"cannot load {reading}: {why} ({error.strerror})") from None
    except OSError as error:
        raise ShmguardError(f"cannot load {reading}: {error.strerror}") from error
    return context
