/** Why a test that would take CI past its 25 minutes is left out, if it is. */
export const UNLESS_LONG = process.env.COFFERDAM_TEST_LONG ? undefined : "slow: runs with COFFERDAM_TEST_LONG=1";
