// The linter keeps imports between folders pointing down. Circles are found here, since its own rule for them is slow
// and passes over imports of types.
import fs from 'node:fs';
import path from 'node:path';
import test from 'ava';

const source = path.join(import.meta.dirname, '../source');
const modules = fs.readdirSync(source, {recursive: true}).filter(name => /\.tsx?$/.test(name));
const withoutExtension = name => name.replace(/\.\w+$/, '');

function importsOf(name) {
	const text = fs.readFileSync(path.join(source, name), 'utf8');
	const matches = text.matchAll(/(?:\bfrom |\bimport[ (])'(?<target>\.[^']+)'/g);
	return [...matches].map(({groups}) => withoutExtension(path.join(path.dirname(name), groups.target)));
}

/** `graph` maps a module to those that it imports. */
function findCircles(graph) {
	const circles = [];
	const visited = new Set();
	const visit = (name, trail) => {
		if (trail.includes(name)) {
			circles.push([...trail.slice(trail.indexOf(name)), name].join(' → '));
		} else if (!visited.has(name)) {
			visited.add(name);
			for (const imported of graph.get(name) ?? []) {
				visit(imported, [...trail, name]);
			}
		}
	};

	for (const name of graph.keys()) {
		visit(name, []);
	}

	return circles;
}

test('a circle is told from two ways to one module', t => {
	const graph = new Map(Object.entries({a: ['b', 'c'], b: ['d'], c: ['d', 'e'], e: ['a']}));
	t.deepEqual(findCircles(graph), ['a → c → e → a']);
});

test('no module of the source imports itself through others, even for a type', t => {
	const graph = new Map(modules.map(name => [withoutExtension(name), importsOf(name)]));
	t.true([...graph.values()].flat().filter(name => graph.has(name)).length > modules.length);
	t.deepEqual(findCircles(graph), []);
});
