// Progressive enhancements: every page works without this script.

const REFRESH_INTERVAL_MS = 3000;

// Polls the fleet page and replaces its #live element when the content changes.
async function refreshLiveContent() {
  const refreshStatus = document.getElementById("refresh-status");
  try {
    if (!document.hidden) {
      const response = await fetch(location.href);
      if (response.redirected) return location.reload();
      const page = new DOMParser().parseFromString(await response.text(), "text/html");
      const [current, updated] = [document, page].map((root) => root.getElementById("live"));
      if (current.innerHTML !== updated.innerHTML) current.replaceWith(updated);
      refreshStatus.textContent = page.getElementById("refresh-status").textContent;
      refreshStatus.className = "";
    }
  } catch {
    refreshStatus.textContent = "The gateway is not answering, so these figures are old.";
    refreshStatus.className = "alarm";
  }
  setTimeout(refreshLiveContent, REFRESH_INTERVAL_MS);
}
if (document.getElementById("live")) setTimeout(refreshLiveContent, REFRESH_INTERVAL_MS);

// Check the file size before submitting: a 413 from the gateway would discard the form's values.
for (const input of document.querySelectorAll("[data-max-bytes]")) {
  input.addEventListener("change", () => {
    const maxBytes = Number(input.dataset.maxBytes);
    const isTooLarge = input.files[0]?.size > maxBytes;
    input.setCustomValidity(isTooLarge ? `Choose a file of ${maxBytes / 2 ** 20} MiB at most.` : "");
    input.reportValidity();
    // The file overrides the text field, and sending both could exceed the body limit.
    if (input.files.length && !isTooLarge) input.form.elements.text.value = "";
  });
}
