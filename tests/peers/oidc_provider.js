// An OpenID Connect provider on loopback. Its login page takes `?as=ACCOUNT`, or refuses without.
// Usage: node oidc_provider.js PORT ACCOUNTS_AS_JSON

import { createServer } from "node:http";
import Provider from "oidc-provider";

const port = Number(process.argv[2]);
const accounts = JSON.parse(process.argv[3]);
const provider = new Provider(`http://127.0.0.1:${port}`, {
  clients: [
    {
      client_id: "retinode",
      client_secret: "shared",
      redirect_uris: ["http://localhost/login/oidc/callback"],
    },
  ],
  claims: { openid: ["sub", "roles", "name"], profile: ["preferred_username", "realm_access"] },
  features: { devInteractions: { enabled: false } },
  pkce: { required: () => true },
  findAccount: (_, sub) => ({ accountId: sub, claims: () => ({ sub, ...accounts[sub] }) }),
});

async function logIn(request, response) {
  const accountId = new URL(request.url, provider.issuer).searchParams.get("as");
  if (!accountId) return provider.interactionFinished(request, response, { error: "access_denied" });
  const grant = new provider.Grant({ accountId, clientId: "retinode" });
  grant.addOIDCScope("openid profile");
  const result = { login: { accountId }, consent: { grantId: await grant.save() } };
  return provider.interactionFinished(request, response, result);
}

const answer = provider.callback();
createServer((request, response) =>
  (request.url.startsWith("/interaction/") ? logIn : answer)(request, response),
).listen(port, "127.0.0.1", () => console.log("listening"));
