// The token. It lives in this tab's session storage, and other tabs of the console may ask for it.

const KEY = "tasklease-token";
/** Set while this tab is signed out. Its value is the reason, which may be empty. */
const SIGNED_OUT_KEY = "tasklease-signed-out";
const tabs = new BroadcastChannel(KEY);

export const token = () => sessionStorage.getItem(KEY);

export const getSignOutReason = () => sessionStorage.getItem(SIGNED_OUT_KEY);

function store(value, reason = "") {
  if (value) sessionStorage.setItem(KEY, value);
  else sessionStorage.removeItem(KEY);
  if (value) sessionStorage.removeItem(SIGNED_OUT_KEY);
  else sessionStorage.setItem(SIGNED_OUT_KEY, reason);
  dispatchEvent(new Event("sessionchange"));
}

export const signIn = store;

export function signOut(reason) {
  tabs.postMessage({ signedOut: token(), reason });
  store(null, reason);
}

/** Takes the token from a sign-in link, out of the address bar, and says whether there was one. */
export function acceptLink() {
  const linked = new URLSearchParams(location.hash.slice(1)).get("token");
  if (!linked) return false;
  history.replaceState(null, "", "#/tasks");
  sessionStorage.setItem(KEY, linked);
  return true;
}

export function askOtherTabs() {
  if (!token()) tabs.postMessage({ wanted: true });
}

tabs.onmessage = ({ data }) => {
  if (data.wanted && token()) tabs.postMessage({ offered: token() });
  if (data.offered && !token() && getSignOutReason() === null) store(data.offered);
  if (data.signedOut && data.signedOut === token()) store(null, data.reason);
};
