// The entry of the single executable, which Node requires to be CommonJS. The files of dist/ are embedded as assets,
// and this serves them to `import` as if they lay in a directory.

// It uses nothing from outside itself, since its text is also the start of each worker thread.
function importEmbedded(entry, process) {
	const {registerHooks} = process.getBuiltinModule('node:module');
	const {getAsset} = process.getBuiltinModule('node:sea');
	const base = 'file:///embedded-in-ckptop/';

	registerHooks({
		resolve(specifier, context, next) {
			// `#worker` and its like are the scripts of threads. A thread inherits no hooks, so it sets them up again.
			if (specifier.startsWith('#')) {
				const script = `(${importEmbedded})('${specifier.slice(1)}.js', process)`;
				return {url: `data:text/javascript,${encodeURIComponent(script)}`, shortCircuit: true};
			}

			const isEmbedded = specifier.startsWith(base) || specifier.startsWith('./');
			return isEmbedded ? {url: new URL(specifier, base).href, shortCircuit: true} : next(specifier, context);
		},
		load(url, context, next) {
			if (!url.startsWith(base)) {
				return next(url, context);
			}

			return {format: 'module', source: getAsset(url.slice(base.length), 'utf8'), shortCircuit: true};
		},
	});
	return import(base + entry);
}

importEmbedded('cli.js', require('node:process'));
