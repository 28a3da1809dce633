// Asks the sidecar.

const pollMillis = 1500;

// poll asks for path() again and again, and gives each answer to onReply, or why none came to onFailure.
// It has one request open at a time, and waits for no other poll.
export async function poll({ path, timeout, onReply, onFailure }) {
  for (;;) {
    await get(path(), timeout).then(onReply, (error) => onFailure(error.message)).catch(reportError);
    await new Promise((resolve) => setTimeout(resolve, pollMillis));
  }
}

async function get(path, timeout) {
  // Relative to the page, for a proxy's prefix; and without the page's user:password@, which fetch refuses.
  const url = new URL(path, location.origin + location.pathname);
  const response = await fetch(url, { cache: "no-store", signal: AbortSignal.timeout(timeout) });
  if (!response.ok) throw new Error(`HTTP ${response.status}`);
  return response.json();
}
