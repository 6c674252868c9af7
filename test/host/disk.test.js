import fs from 'node:fs';
import path from 'node:path';
import test from 'ava';
import {makeTree} from '../helpers/tree.js';
import {diskHeadroom} from '#source/host/disk.js';

test('a path that does not exist yet is measured at its nearest ancestor', t => {
	const root = makeTree(t);
	const {blocks, bsize} = fs.statfsSync(root);
	t.is(diskHeadroom(path.join(root, 'a/b/c')).total, blocks * bsize);
	t.true(diskHeadroom('/no/such/directory').isRoot);
});

(fs.existsSync('/dev/shm') ? test : test.skip)('a symlink is measured on the volume that it leads to', t => {
	const link = path.join(makeTree(t), 'link');
	fs.symlinkSync('/dev/shm', link);
	const {blocks, bsize} = fs.statfsSync('/dev/shm');
	t.like(diskHeadroom(path.join(link, 'new')), {total: blocks * bsize, isRoot: false, isNetwork: false});
});
