export { absoluteCredentials, credentialFiles } from "./paths.ts";
export {
  type Credential,
  type CredentialInput,
  type CredentialsInput,
  type CredentialsPolicy,
  credentialsSchema,
  type LoginSettings,
  postgresOf,
  type SshSettings,
} from "./schema.ts";
export { fileOf, type SecretSource } from "./secret.ts";
