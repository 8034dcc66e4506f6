// Talks to the service: asks for the key when one is needed, and waits out an overload.

const MAX_TRIES = 8;
const dialog = document.querySelector("#unlock");
let asking = null;

const storedKey = () => sessionStorage.getItem("mdem-key");

/** Resolves to whether a key was entered. Requests that are refused at the same time share one question. */
function askForKey() {
  asking ??= new Promise((resolve) => {
    const input = dialog.querySelector("#key");
    dialog.querySelector("#unlock-reason").textContent = storedKey()
      ? "That key was not accepted. Try again."
      : "Ask whoever runs it. This tab remembers the key until you close it.";
    dialog.onclose = () => {
      const entered = dialog.returnValue === "unlock";
      if (entered) sessionStorage.setItem("mdem-key", input.value.trim());
      input.value = dialog.returnValue = "";
      asking = null;
      resolve(entered);
    };
    dialog.showModal();
  });
  return asking;
}

/** Resolves to a successful response, or throws an error whose message is fit to show. */
export async function call(url, { file, signal } = {}) {
  for (let tries = 1; ; ) {
    const key = storedKey();
    const headers = key ? { Authorization: `Bearer ${key}` } : {};
    const response = await fetch(url, { method: file ? "POST" : "GET", body: file, headers, signal }).catch(() => {
      throw new Error("Sending failed. Check the connection, and that this is a file and not a folder.");
    });
    if (response.ok) return response;
    if (response.status === 401 && (key !== storedKey() || (await askForKey()))) continue;
    if (response.status === 503 && tries++ < MAX_TRIES) {
      const seconds = Number(response.headers.get("Retry-After")) || 1;
      await new Promise((resolve) => setTimeout(resolve, seconds * 1000));
      continue;
    }
    const problem = await response.json().catch(() => ({}));
    throw new Error(problem.detail ?? `The server answered with status ${response.status}.`);
  }
}
