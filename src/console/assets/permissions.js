// The signed-in credential, and what its roles allow. The server enforces the same rules, from
// src/model/access.rs.

import { call } from "./api.js";
import { token } from "./session.js";

/** Omits the operator role, which has every permission. */
const ROLES_BY_PERMISSION = {
  read: ["ROLE_RUNTIME", "ROLE_WORKER", "ROLE_VIEWER"],
  readReports: ["ROLE_RUNTIME", "ROLE_VIEWER"],
  readSops: ["ROLE_RUNTIME", "ROLE_APPROVER", "ROLE_VIEWER"],
  readInbox: ["ROLE_RUNTIME", "ROLE_APPROVER", "ROLE_VIEWER"],
  manage: ["ROLE_RUNTIME"],
  decide: ["ROLE_APPROVER"],
  operate: [],
};

/**
 * Keyed by token, so that a late response for an earlier token is never used for the current one.
 * @type {Map<string, Api.Credential>}
 */
const credentialsByToken = new Map();

export async function loadCredential() {
  const requestToken = token();
  credentialsByToken.set(requestToken, (await call("Admin/GetCredential")).credential);
}

export const getCredential = () => credentialsByToken.get(token());

/** @param {keyof typeof ROLES_BY_PERMISSION} permission */
export function hasPermission(permission) {
  const allowedRoles = ["ROLE_OPERATOR", ...ROLES_BY_PERMISSION[permission]];
  return getCredential()?.roles.some((role) => allowedRoles.includes(role)) ?? false;
}
