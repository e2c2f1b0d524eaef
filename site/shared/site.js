// The header and the theme. A classic script in <head>, so that no page flashes the wrong theme.
{
  const script = /** @type {HTMLScriptElement} */ (document.currentScript);
  const root = new URL("..", script.src);
  const SECTIONS = {
    Train: "",
    Chat: "chat/",
    Playground: "playground/",
    Docs: "docs/",
    Benchmark: "benchmark/",
  };
  const THEME_KEY = "webml.theme";
  const prefersDark = matchMedia("(prefers-color-scheme: dark)");

  /** @param {string} [choice] what the visitor has just chosen */
  const applyTheme = (choice) => {
    try {
      if (choice) localStorage.setItem(THEME_KEY, choice);
      choice = localStorage.getItem(THEME_KEY) ?? undefined;
    } catch {
      // Where storage is blocked, the choice lasts as long as the page.
    }
    document.documentElement.dataset.theme = choice ?? (prefersDark.matches ? "dark" : "light");
    dispatchEvent(new Event("themechange"));
  };
  applyTheme();
  prefersDark.addEventListener("change", () => applyTheme());

  /** @param {string} text @param {string} path */
  const link = (text, path) =>
    Object.assign(document.createElement("a"), { text, href: new URL(path, root).href });

  class Header extends HTMLElement {
    connectedCallback() {
      const brand = link("webml", "");
      brand.className = "brand";

      const navigation = document.createElement("nav");
      navigation.ariaLabel = "Site";
      const links = Object.entries(SECTIONS).map(([text, path]) => link(text, path));
      const current = links.filter(({ href }) => location.href.startsWith(href)).at(-1);
      current?.setAttribute("aria-current", "page");
      navigation.append(...links);

      const toggle = document.createElement("button");
      toggle.className = "theme-toggle";
      toggle.title = toggle.ariaLabel = "Switch between light and dark";
      toggle.onclick = () =>
        applyTheme(document.documentElement.dataset.theme === "dark" ? "light" : "dark");

      this.role = "banner";
      this.replaceChildren(brand, navigation, toggle);
      // On a narrow screen the links scroll, and the last one starts out of view.
      if (current === links.at(-1)) navigation.scrollLeft = navigation.scrollWidth;
    }
  }
  customElements.define("webml-header", Header);
}
