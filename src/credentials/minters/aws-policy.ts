/** Keeps a session from asking AWS for further keys, which would enter the sandbox. */
import picomatch from "picomatch";

const ISSUING = [
  "sts:AssumeRole",
  "sts:AssumeRoot",
  "sts:GetServiceBearerToken",
  "sts:GetWebIdentityToken",
  "iam:CreateAccessKey",
  "iam:CreateServiceSpecificCredential",
  "iam:ResetServiceSpecificCredential",
  "ecr:GetAuthorizationToken",
  "ecr-public:GetAuthorizationToken",
  "codeartifact:GetAuthorizationToken",
  "s3:GetDataAccess",
];

const listOf = (value: unknown): unknown[] => [value ?? []].flat();

/** Denies what only a wildcard grants. The rest needs no denial, and a session policy has little room. */
export function withoutIssuing(policy: Record<string, unknown>): Record<string, unknown> {
  const statements = listOf(policy.Statement);
  const allowing = statements.map(Object).filter(({ Effect }) => Effect === "Allow");
  const patterns = allowing.flatMap(({ Action, NotAction }) => (NotAction ? ["*"] : listOf(Action).map(String)));
  const denied = ISSUING.filter(
    (action) =>
      picomatch.isMatch(action, patterns.filter(Boolean), { nocase: true }) &&
      !patterns.some((pattern) => pattern.toLowerCase() === action.toLowerCase()),
  );
  if (denied.length === 0) return policy;
  return { ...policy, Statement: [...statements, { Effect: "Deny", Action: denied, Resource: "*" }] };
}
