// The task list's filters by creation time. Their URL parameters are ages, such as "8h".

const AGES = ["15m", "1h", "8h", "24h", "7d", "30d"];
/** @type {Record<string, number>} */
const UNIT_MS = { s: 1000, m: 60_000, h: 3_600_000, d: 86_400_000 };

/**
 * Returns the time that was `age` ago.
 * @param {string} parameter
 * @param {string} [age]
 */
export function parseAge(parameter, age) {
  if (!age) return undefined;
  const [, amount, unit] = age.match(/^(\d+)([smhd])$/) ?? [];
  if (!unit) throw new Error(`${parameter} must be an age such as 30m, 8h or 7d, got “${age}”.`);
  return new Date(Date.now() - Number(amount) * UNIT_MS[unit]);
}

/**
 * @param {string} labelPrefix
 * @param {string} [selectedAge] It may come from an edited URL.
 */
export const listAgeOptions = (labelPrefix, selectedAge) =>
  [...new Set([...AGES, selectedAge || AGES[0]])].map((age) => [age, `${labelPrefix} ${age}`]);
