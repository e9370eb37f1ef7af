// An HTTP server that does its work on the one event loop.
import { createServer } from "node:http";

// A request of size 1 takes this many rounds.
const rounds = 300;
const items = Array.from({ length: 50 }, (_, id) => ({
	id,
	name: "item",
	price: id * 1.5,
}));

/** @type {import("node:http").RequestListener} */
function serve(request, response) {
	const url = new URL(request.url ?? "/", "http://localhost");
	const size = Number(url.searchParams.get("size"));
	for (let round = 0; round < size * rounds; round++) {
		JSON.parse(JSON.stringify(items));
	}
	response.end();
}

// Closing an idle connection would race with Envoy's reuse of it.
const server = createServer({ keepAliveTimeout: 0 }, serve);
server.listen(Number(process.env.PORT), "127.0.0.1");
