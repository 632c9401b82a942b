import { render } from "preact";
import { unpack } from "perflat/data";
import { DiffPage } from "perflat/diff-page";
import { ProfilePage } from "perflat/profile-page";
import { html } from "perflat/widgets";

const data = await unpack(document.getElementById("data").textContent);
const app = document.getElementById("app");
document.title = `perflat: ${data.title}`;
app.replaceChildren();
render(html`<${data.page === "diff" ? DiffPage : ProfilePage} data=${data} />`, app);
