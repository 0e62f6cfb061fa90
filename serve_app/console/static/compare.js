// Renders a contract comparison as its NDJSON lines arrive. Content is inserted as text, never HTML.

const form = document.getElementById("comparison");
const statusBanner = document.getElementById("comparison-status");
const differenceList = document.getElementById("differences");
const SEVERITY_BY_TYPE = { substantive: "bad", missing: "warn", formal: "" };
const wordSegmenter = new Intl.Segmenter(undefined, { granularity: "word" });
// The LCS table has one cell per pair of words. Above this size, changed words are not highlighted.
const MAX_LCS_CELLS = 2_000_000;

function showStatus(text, severity = "") {
  Object.assign(statusBanner, { textContent: text, className: `banner ${severity}`, hidden: false });
}

function readAsBase64(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result.split(",")[1] ?? "");
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(file);
  });
}

async function buildRequestBody() {
  const { model, budget_tokens } = form.elements;
  const body = { model: model.value, budget_tokens: Number(budget_tokens.value) };
  for (const side of "ab") {
    const [file] = form.elements[`file_${side}`].files;
    const text = form.elements[`contract_${side}`].value;
    if (!file && !text.trim()) throw new Error("Paste both versions, or choose their files.");
    Object.assign(body, file ? { [`file_${side}`]: await readAsBase64(file) } : { [`contract_${side}`]: text });
  }
  return JSON.stringify(body);
}

async function* readJsonLines(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let buffer = "";
  for (let chunk; !(chunk = await reader.read()).done; ) {
    const lines = (buffer + chunk.value).split("\n");
    buffer = lines.pop();
    for (const line of lines) yield JSON.parse(line);
  }
}

// Returns the words of `a` and of `b` that belong to their longest common subsequence (LCS).
function findCommonWords(a, b) {
  const width = b.length + 1;
  const lcsLengths = new Uint16Array((a.length + 1) * width);
  for (let i = a.length - 1; i >= 0; i--) {
    for (let j = b.length - 1; j >= 0; j--) {
      const index = i * width + j;
      lcsLengths[index] = a[i].segment === b[j].segment ? lcsLengths[index + width + 1] + 1 : Math.max(lcsLengths[index + width], lcsLengths[index + 1]);
    }
  }
  const commonWords = new Set();
  for (let i = 0, j = 0; i < a.length && j < b.length; ) {
    if (a[i].segment === b[j].segment) commonWords.add(a[i++]).add(b[j++]);
    else if (lcsLengths[(i + 1) * width + j] >= lcsLengths[i * width + j + 1]) i++;
    else j++;
  }
  return commonWords;
}

function renderTexts(containers, texts) {
  const sides = texts.map((text) => [...wordSegmenter.segment(text ?? "")]);
  const nonBlankWords = sides.map((side) => side.filter((word) => word.segment.trim()));
  const cellCount = nonBlankWords[0].length * nonBlankWords[1].length;
  const commonWords = cellCount && cellCount <= MAX_LCS_CELLS && findCommonWords(...nonBlankWords);
  containers.forEach((container, sideIndex) => {
    if (texts[sideIndex] === null) return Object.assign(container, { textContent: "Not in this version", className: "absent" });
    for (const word of sides[sideIndex]) {
      const isChanged = commonWords && word.segment.trim() && !commonWords.has(word);
      const mark = isChanged && Object.assign(document.createElement(sideIndex ? "ins" : "del"), { textContent: word.segment });
      container.append(mark || word.segment);
    }
    container.normalize();
  });
}

function renderDifference(line, characters) {
  const card = document.getElementById("difference").content.firstElementChild.cloneNode(true);
  const findPart = (name) => card.querySelector(`[data-part="${name}"]`);
  const locations = [line.location_in_a, line.location_in_b];
  findPart("clause").textContent = line.clause_id;
  Object.assign(findPart("type"), { textContent: line.diff_type, className: `badge ${SEVERITY_BY_TYPE[line.diff_type]}` });
  findPart("classifier").textContent = line.judged_by === "model" ? "Judged by the model" : "Judged by rules";
  for (const side of "ab") {
    if (line[`pages_${side}`]) findPart(side).dataset.version += `, page ${line[`pages_${side}`][0]}`;
  }
  findPart("summary").textContent = line.summary;
  renderTexts([findPart("a"), findPart("b")], locations.map((range, sideIndex) => range && characters[sideIndex].slice(...range).join("").trim()));
  // Lines arrive in completion order. Sort by offset in version B, or in A for a deleted clause.
  const side = locations[1] ? 1 : 0;
  card.starts = locations.map((range) => range?.[0]);
  const next = [...differenceList.children].find((other) => other.starts[side] > card.starts[side]);
  differenceList.insertBefore(card, next ?? null);
}

async function runComparison() {
  const response = await fetch(form.dataset.url, { method: "POST", body: await buildRequestBody() });
  if (!response.ok) throw new Error((await response.json()).error.message);
  let characters, count;
  for await (const line of readJsonLines(response)) {
    if (line.status === "completed") {
      const countLabel = count === 1 ? "1 difference" : `${count || "No"} differences`;
      const summary = `${countLabel}. ${line.total_tokens_used.toLocaleString("en")} tokens used.`;
      return showStatus([summary, ...(line.warnings ?? [])].join(" "), line.warnings ? "warn" : "good");
    }
    // Offsets count code points, whereas JavaScript strings are indexed by UTF-16 code unit.
    if (characters) renderDifference(line, characters);
    else [characters, count] = [[[...line.contract_a], [...line.contract_b]], line.count];
    showStatus(`${differenceList.children.length} of ${count} differences…`);
  }
  throw new Error("The comparison stopped before its end, so this list is not complete.");
}

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  const button = form.querySelector("button");
  button.disabled = true;
  differenceList.replaceChildren();
  showStatus("Aligning the clauses…");
  await runComparison().catch((error) => showStatus(error.message, "bad"));
  button.disabled = false;
});
