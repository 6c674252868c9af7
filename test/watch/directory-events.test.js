import fs from 'node:fs';
import path from 'node:path';
import process from 'node:process';
import test from 'ava';
import {makeRun} from '../helpers/saves.js';
import {until} from '../helpers/watcher.js';
import {DirectoryEvents} from '#source/watch/directory-events.js';

test('a subscription names the entries that change, and does not keep the process alive', async t => {
	const {root} = makeRun(t);
	const names = [];
	const events = new DirectoryEvents(name => {
		names.push(name);
	});
	t.teardown(async () => events.close());
	await events.follow(root);
	await until(() => names.length > 0);
	fs.mkdirSync(path.join(root, 'step-1'));
	await until(() => names.includes('step-1'));
	t.false(process.getActiveResourcesInfo().includes('FSEventWrap'));
});
