// Commands for the user to paste. A name may come from another site, and must stay one argument.

// command returns a wanbridge command about a link. A name that starts with a dash must not be taken for a flag.
export function command(words, { name, site }) {
  const flags = site ? [`--site=${quote(site)}`] : [];
  return ["wanbridge", words, ...flags, ...(name.startsWith("-") ? ["--"] : []), quote(name)].join(" ");
}

// Quotes do not keep a terminal from acting on a control character, and the page would not show one.
// A backtick would end the command where it stands in a remedy.
const needsEscape = /[\p{C}\p{Zl}\p{Zp}`]/u;

function quote(word) {
  if (/^[\w./:-]+$/.test(word)) return word;
  if (!needsEscape.test(word)) return `'${word.replaceAll("'", "'\\''")}'`;
  const escape = (byte) => `\\${byte.toString(8).padStart(3, "0")}`;
  return `$'${word.replace(/[^\w ./:-]+/g, (text) => [...new TextEncoder().encode(text)].map(escape).join(""))}'`;
}
