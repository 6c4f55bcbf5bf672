// Parses amounts with the grammar of src/values/amount.rs. Results are decimal strings, because an
// int64 can exceed the precision of a number.

const MAX_INT64 = 2n ** 63n - 1n;
/** @type {Record<string, number>} */
const SUFFIX_EXPONENTS = { k: 3, m: 6, b: 9, g: 9 };
const USD_FORMAT = new Intl.NumberFormat("en", {
  style: "currency",
  currency: "USD",
  maximumFractionDigits: 6,
});

/**
 * Returns `text` multiplied by 10^`exponent`. Throws `errorMessage` unless that is a non-negative
 * int64.
 * @param {string} text
 * @param {number} exponent
 * @param {string} errorMessage
 */
export function parseScaledDecimal(text, exponent, errorMessage) {
  const [, groupedInteger = "", fraction = ""] = text.trim().match(/^([\d,_]*)(?:\.(\d*))?$/) ?? [];
  // "1,50" may use a decimal comma, so a comma is accepted only as a thousands separator.
  const hasDecimalComma =
    groupedInteger.includes(",") && !/^[1-9]\d{0,2}(,\d{3})+$/.test(groupedInteger);
  const integer = groupedInteger.replace(/[,_]/g, "");
  const significantFraction = fraction.replace(/0+$/, "");
  const value = BigInt(integer + significantFraction.padEnd(exponent, "0"));
  const isInRange = significantFraction.length <= exponent && value <= MAX_INT64;
  if (hasDecimalComma || !(integer || fraction) || !isInRange) throw new Error(errorMessage);
  return String(value);
}

/** @param {string} text Such as "2M", "1.5k" or "250,000". */
function parseTokenCount(text) {
  const normalized = text.trim().toLowerCase();
  if (normalized.endsWith(".000")) {
    throw new Error("The dot may be a decimal point or a thousands separator; write only digits.");
  }
  const exponent = SUFFIX_EXPONENTS[normalized.slice(-1)] ?? 0;
  const number = exponent ? normalized.slice(0, -1) : normalized;
  return parseScaledDecimal(number, exponent, "Expected a token count such as 5000, 250k or 1.5M.");
}

/** @param {string} text Such as "20", "$0.50" or "1,000 USD". */
function parseMicroUsd(text) {
  const withoutCode = text.trim().replace(/^usd|usd$/gi, "");
  const errorMessage = "Expected US dollars such as 20 or 0.50, with at most six decimal places.";
  return parseScaledDecimal(withoutCode.trim().replace(/^\$|\$$/g, ""), 6, errorMessage);
}

/** @param {string} text */
function parseInteger(text) {
  const errorMessage = "Expected a non-negative integer such as 20.";
  if (text.includes(".")) throw new Error(errorMessage);
  return parseScaledDecimal(text, 0, errorMessage);
}

/** @param {Api.Int64} value */
const formatInteger = (value) => BigInt(value).toLocaleString("en");

/**
 * Converts between a field's text and its API value. `parse` accepts every result of `format`.
 * @typedef {object} Codec
 * @property {(text: string) => string} parse Throws if `text` is invalid.
 * @property {(value: Api.Int64) => string} format
 */

/** @type {Codec} */
export const TOKEN_CODEC = { parse: parseTokenCount, format: formatInteger };
/** @type {Codec} */
export const INTEGER_CODEC = { parse: parseInteger, format: formatInteger };
/** @type {Codec} */
export const USD_CODEC = {
  parse: parseMicroUsd,
  format: (microUsd) => USD_FORMAT.format(/** @type {`${number}`} */ (`${microUsd}e-6`)),
};
