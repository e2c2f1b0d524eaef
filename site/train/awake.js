// Keeps the machine and the tab awake while a run trains.

/**
 * @template Result
 * @param {() => Promise<Result>} work
 */
export async function keepingAwake(work) {
  const ended = new AbortController();
  const end = new Promise((resolve) => ended.signal.addEventListener("abort", resolve));
  // Both are only requests, and training goes on without them. Browsers do not freeze a hidden tab
  // that holds a lock. They let go of the screen whenever the tab is hidden.
  navigator.locks?.request("webml/training", { mode: "shared" }, () => end).catch(() => {});
  const holdScreen = () =>
    navigator.wakeLock
      ?.request("screen")
      .then((lock) => end.then(() => lock.release()))
      .catch(() => {});
  holdScreen();
  document.addEventListener("visibilitychange", holdScreen, { signal: ended.signal });
  try {
    return await work();
  } finally {
    ended.abort();
  }
}
