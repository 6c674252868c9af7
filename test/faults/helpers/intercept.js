// Stands between the product and `fs`, in this thread.
import fs from 'node:fs';
import process from 'node:process';

const withCallback = ['fsync', 'fdatasync'];
const changing = /^(?:write|mkdir|rename|rm|unlink|link|symlink|copy|cp|f?truncate|f?utimes|append|chmod)/;
const openPaths = new Map();
let active;
let isInside = false;

/**
Until the returned function is called, each operation below `root` goes to `hook({name, file, parameters, isChange, proceed})`.
The hook does it with `proceed()`, perhaps with other parameters, or throws.
*/
export function intercept(root, hook) {
	active = {root, hook};
	return () => {
		active = undefined;
	};
}

export const systemError = code => Object.assign(new Error(`${code}: injected`), {code});

export function failWith(code, {name, proceed}) {
	// The descriptor is gone even when close reports an error.
	if (name === 'close') {
		proceed();
	}

	throw systemError(code);
}

function wrap(name, real) {
	const call = (...parameters) => {
		const file = typeof parameters[0] === 'number' ? openPaths.get(parameters[0]) : parameters[0];
		// Node builds some operations out of others.
		if (!active || isInside || typeof file !== 'string' || !file.startsWith(active.root)) {
			return real(...parameters);
		}

		const proceed = (changed = parameters) => {
			const result = real(...changed);
			if (name === 'open') {
				openPaths.set(result, file);
			} else if (name === 'close') {
				openPaths.delete(parameters[0]);
			}

			return result;
		};

		isInside = true;
		try {
			return active.hook({
				name, file, parameters, proceed, isChange: changing.test(name) || (name === 'open' && /[wa]/.test(parameters[1])),
			});
		} finally {
			isInside = false;
		}
	};

	return Object.assign(call, real);
}

for (const key of Object.keys(fs).filter(name => name.endsWith('Sync') && name !== 'existsSync' && typeof fs[name] === 'function')) {
	fs[key] = wrap(key.slice(0, -4), fs[key]);
}

fs.realpathSync.native = wrap('realpath', fs.realpathSync.native);

for (const name of withCallback) {
	// No test cuts the power, so a real flush would only cost time.
	const flush = wrap(name, () => undefined);
	fs[name] = (descriptor, callback) => {
		try {
			flush(descriptor);
			process.nextTick(callback, null);
		} catch (error) {
			process.nextTick(callback, error);
		}
	};
}
