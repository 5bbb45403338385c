import base64
from urllib.parse import parse_qsl

import httpx
import pytest
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from joserfc import jwk, jwt

from dicom_node.delivery.destination import TryLater
from dicom_node.tls import ServerTls
from tests.dicom_node.delivery.parcels import new_parcel
from tests.peers.certificates import write_key
from tests.peers.faulty import Gateway


class Login:
    """Lets a request through to the EHR only with a token that it has issued."""

    def __init__(self, gateway):
        self.token_url = self.announced = f"{gateway.origin}/token"
        self.life, self.error = 300, None
        self.logins, self.valid = [], set()

    def __call__(self, request):
        if request.url.path == "/fhir/.well-known/smart-configuration":
            return httpx.Response(200, json={"token_endpoint": self.announced})
        if request.url.path != "/token":
            token = request.headers.get("Authorization", "").removeprefix("Bearer ")
            return None if token in self.valid else httpx.Response(401)
        if self.error:
            return httpx.Response(400, json={"error": self.error})
        form = dict(parse_qsl(request.content.decode()))
        self.logins.append(form | {"header": request.headers.get("Authorization")})
        self.valid.add(token := f"token-{len(self.logins)}")
        return httpx.Response(200, json={"access_token": token, "expires_in": self.life})


@pytest.fixture
def login(gateway):
    gateway.answer = Login(gateway)
    return gateway.answer


@pytest.fixture
def gateway(medplum):
    with Gateway(medplum.origin) as peer:
        yield peer


SECRET = {"client_id": "node", "client_secret": "a:b+c"}


@pytest.mark.parametrize(
    ("kind", "algorithm", "key"),
    [
        ("RSA", "RS384", rsa.generate_private_key(65537, 2048)),
        ("EC", "ES384", ec.generate_private_key(ec.SECP384R1())),
    ],
)
def test_smart_backend_services(ehr, gateway, login, medplum, tmp_path, kind, algorithm, key):
    file = write_key(key, tmp_path / "key.pem")
    parcel = new_parcel()
    patient = medplum.add_patient(parcel.patient_id)
    destination = ehr(gateway, client_id="node", private_key_file=file, key_id="2027")
    destination.send(parcel)
    assert len(medplum.search("DiagnosticReport", subject=patient)) == len(login.logins) == 1
    login.valid.clear()
    destination.send(parcel)

    public = jwk.import_key(
        jwk.import_key((tmp_path / "key.pem").read_bytes(), kind).as_pem(False), kind
    )
    first, second = (jwt.decode(f["client_assertion"], public, [algorithm]) for f in login.logins)
    assert first.header == {"alg": algorithm, "typ": "JWT", "kid": "2027"}
    claims = first.claims
    assert (claims["iss"], claims["sub"], claims["aud"]) == ("node", "node", login.token_url)
    assert 0 < claims["exp"] - claims["iat"] <= 300
    assert claims["jti"] != second.claims["jti"]
    form = login.logins[0]
    assert form["grant_type"] == "client_credentials"
    assert form["client_assertion_type"].endswith("client-assertion-type:jwt-bearer")
    assert "system/DiagnosticReport.write" in form["scope"].split()
    assert "system/Patient.write" not in form["scope"].split()


def test_client_credentials(ehr, gateway, login):
    ehr(gateway, **SECRET, scope="results").probe()
    basic = "Basic " + base64.b64encode(b"node:a%3Ab%2Bc").decode()
    assert login.logins == [
        {"grant_type": "client_credentials", "scope": "results", "header": basic}
    ]


def test_a_token_is_renewed_before_it_is_turned_down(ehr, gateway, login):
    login.life = 1e-9
    ehr(gateway, **SECRET).probe()
    used = [r.headers["Authorization"] for r in gateway.requests if "Patient" in r.url.path]
    assert len(login.logins) > 1
    assert used[0] != "Bearer token-1"


def test_a_static_token_over_https_with_a_private_ca(ehr, medplum, authority):
    with Gateway(medplum.origin, tls=ServerTls(**authority.issue("ehr")).context()) as gateway:
        gateway.answer = Login(gateway)
        gateway.answer.valid.add("right")
        trust = {"ca_file": authority.ca_file}
        assert "FHIR 4.0.1" in ehr(gateway, token="right\n", tls=trust).probe()
        assert "FHIR 4.0.1" in ehr(gateway, **SECRET, tls=trust).probe()
        with pytest.raises(TryLater, match="check the credentials"):
            ehr(gateway, token="wrong", tls=trust).probe()
        with pytest.raises(TryLater, match=r"tls\.ca_file"):
            ehr(gateway, token="right").probe()


def test_a_token_endpoint_on_another_host_is_used_only_once_it_is_in_the_settings(
    ehr, gateway, login
):
    with Gateway() as elsewhere:
        elsewhere.answer = login
        for login.announced in (
            f"{elsewhere.origin}/token",
            f"{gateway.origin}@{elsewhere.origin[7:]}/",
        ):
            with pytest.raises(TryLater, match="set token_url"):
                ehr(gateway, **SECRET).probe()
        assert elsewhere.requests == []
        ehr(gateway, **SECRET, token_url=f"{elsewhere.origin}/token").probe()
        assert len(elsewhere.requests) == 1


@pytest.mark.parametrize(
    ("error", "words"), [("invalid_client", "check client_id"), ("invalid_scope", "set `scope`")]
)
def test_a_refused_login_says_what_to_fix(ehr, gateway, login, error, words):
    login.error = error
    with pytest.raises(TryLater, match=words):
        ehr(gateway, **SECRET).probe()


def test_a_certificate_given_as_the_key_is_named(ehr, gateway, login, authority):
    with pytest.raises(TryLater, match="private_key_file must be"):
        ehr(gateway, client_id="node", private_key_file=authority.ca_file).probe()
