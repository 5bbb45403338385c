// Medplum's FHIR router in memory under /fhir, and two independent validators at /validate.
import { createServer } from "node:http";
import {
  getStatus,
  indexSearchParameterBundle,
  indexStructureDefinitionBundle,
  validateResource,
} from "@medplum/core";
import { readJson } from "@medplum/definitions";
import { FhirRouter, MemoryRepository, makeSimpleRequest } from "@medplum/fhir-router";
import { Fhir } from "fhir";

indexStructureDefinitionBundle(readJson("fhir/r4/profiles-types.json"));
indexStructureDefinitionBundle(readJson("fhir/r4/profiles-resources.json"));
indexSearchParameterBundle(readJson("fhir/r4/search-parameters.json"));

const router = new FhirRouter();
const repository = new (class extends MemoryRepository {
  // Medplum tests every stored resource in a search. Show it only those that could match.
  search(request) {
    const { resourceType, filters } = request;
    const token = filters?.find(({ code }) => code === "identifier")?.value;
    if (!token?.includes("2.25.") || token.includes(",")) return super.search(request);
    const likely = [...(this.resources.get(resourceType) ?? [])].filter(([, { identifier }]) =>
      identifier?.some(({ value }) => token.endsWith(value)),
    );
    return super.search.call({ resources: new Map([[resourceType, new Map(likely)]]) }, request);
  }
})();
const validator = new Fhir();
const capabilities = {
  resourceType: "CapabilityStatement",
  fhirVersion: "4.0.1",
  rest: [{ mode: "server", interaction: [{ code: "transaction" }] }],
};

function faults(resource) {
  const found = validator
    .validate(resource, { errorOnUnexpected: true })
    .messages.filter(({ severity }) => severity === "error" || severity === "fatal")
    .map(({ location, message }) => `fhir: ${location}: ${message}`);
  try {
    validateResource(resource);
  } catch (error) {
    found.push(`medplum: ${error.message}`);
  }
  return found;
}

async function answer({ method, url, headers }, body) {
  if (url === "/validate") return [200, faults(body)];
  if (url.startsWith("/fhir/metadata")) return [200, capabilities];
  const request = makeSimpleRequest(method, url.replace(/^\/fhir\/?/, ""), body);
  const [outcome, resource] = await router.handleRequest({ ...request, headers }, repository);
  const status = getStatus(outcome);
  const location = status === 201 && { Location: `${resource.resourceType}/${resource.id}` };
  return [status, resource ?? outcome, location];
}

createServer({ keepAliveTimeout: 0 }, async (request, response) => {
  const chunks = [];
  for await (const chunk of request) chunks.push(chunk);
  const text = Buffer.concat(chunks).toString();
  const [status, body, headers] = await answer(request, text ? JSON.parse(text) : undefined);
  response.writeHead(status, { "Content-Type": "application/fhir+json", ...headers });
  response.end(JSON.stringify(body));
}).listen(Number(process.argv[2]), "127.0.0.1", () => console.log("listening"));
