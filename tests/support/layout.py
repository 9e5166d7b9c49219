"""What is wrong with a page's layout, as Chromium has measured it."""

WIDTHS = (390, 1280)
_FAULTS = """() => {
  const faults = document.documentElement.scrollWidth > innerWidth ? ["the page scrolls sideways"] : [];
  for (const element of document.querySelectorAll("main, .card, .graph, .notice, td, .turn .text")) {
    const { width, height } = element.getBoundingClientRect(), words = element.innerText.trim();
    const name = `${element.tagName} ${element.className}: ${words.slice(0, 40)}`;
    if (element.scrollWidth > element.clientWidth + 1) faults.push(`overflows: ${name}`);
    if (width && width < 110 && height > 60 && words.length > 30) faults.push(`squeezed: ${name}`);
  }
  return faults;
}"""


def layout_faults(page):
    return page.evaluate(_FAULTS)
