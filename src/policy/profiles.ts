import type { Isolation, ProfileName } from "./types.ts";

/** What a profile demands of a policy. */
export interface Profile {
  /** Whose code it is for. */
  purpose: string;
  /** The tier that it runs on unless another is named. */
  floor: Isolation;
  /** The floor and every tier that counts as at least as strong. */
  tiers: readonly Isolation[];
  /** Nobody vouches for the code: it needs an image, limits that the kernel enforces, and consent to emulation. */
  hostile: boolean;
  /** No egress, credentials or published ports. */
  sealed: boolean;
}

/** The four profiles, weakest first. */
export const PROFILES: Readonly<Record<ProfileName, Profile>> = {
  trusted: {
    purpose: "your own vetted code",
    floor: "container",
    tiers: ["container", "gvisor", "microvm", "wasm"],
    hostile: false,
    sealed: false,
  },
  generated: {
    purpose: "code that a model wrote",
    floor: "gvisor",
    tiers: ["gvisor", "microvm", "wasm"],
    hostile: false,
    sealed: false,
  },
  "multi-tenant": {
    purpose: "other people's code and unvetted binaries",
    floor: "microvm",
    tiers: ["microvm"],
    hostile: true,
    sealed: false,
  },
  research: {
    purpose: "adversarial evaluation",
    floor: "microvm",
    tiers: ["microvm"],
    hostile: true,
    sealed: true,
  },
};

export const PROFILE_NAMES = Object.keys(PROFILES) as ProfileName[];
