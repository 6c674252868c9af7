// Stands between the product and its local storage back end, in this thread.
import {granularity} from '#source/engine/steps.js';
import {diskCalls} from '#source/storage/local/disk.js';
import {localStorage} from '#source/storage/local/storage.js';

// Operations are picked by their number, which must not depend on how busy the machine is.
granularity.unsavedMilliseconds = Infinity;

const changing = /^(?:write|makeDirectory|remove|rename|hardLink|reflink|set)/;
let active;

/**
Until the returned function is called, each operation on a path below `root` goes to `hook` as
`{name, file, parameters, isChange, proceed}`. The hook does it with `proceed()`, perhaps with other parameters, or
throws. The names are those of the storage interface, and the parameters of a read or write are `[bytes, position]`.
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

/** A read or write that moves only the first `length` bytes. */
export function shortened({parameters: [bytes, position], proceed}, length) {
	return proceed([bytes.subarray(0, length), position]);
}

function perform(name, file, real, parameters) {
	if (!active || !file.startsWith(active.root)) {
		return real(...parameters);
	}

	const isChange = changing.test(name) || (name === 'open' && parameters[1].startsWith('create'));
	return active.hook({name, file, parameters, isChange, proceed: (changed = parameters) => real(...changed)});
}

function interceptedHandle(file, handle) {
	const entries = Object.entries(handle)
		.map(([name, real]) => [name, (...parameters) => perform(name, file, real, parameters)]);
	return Object.fromEntries(entries);
}

const {open} = localStorage;
localStorage.open = (file, mode) => interceptedHandle(file, open(file, mode));
// No test cuts the power, so a real flush would only cost time.
localStorage.sync = async () => undefined;

const isAsynchronous = name => /Async$|^(?:sync|removeFile|removeEmptyDirectory)$/.test(name);

for (const operations of [localStorage, diskCalls]) {
	for (const [name, real] of Object.entries(operations)) {
		const intercepted = (...parameters) => perform(name, parameters[0], real, parameters);
		operations[name] = isAsynchronous(name) ? async (...parameters) => intercepted(...parameters) : intercepted;
	}
}
