import {execFileSync} from 'node:child_process';
import fs from 'node:fs';
import path from 'node:path';
import process from 'node:process';
import test from 'ava';
import {makeTree} from '../../helpers/tree.js';
import {diskHeadroom, diskHeadroomAsync} from '#source/storage/host/disk.js';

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

// A filesystem that the test cannot mount is stood in for by its figures.
function withFigures(t, change) {
	const {statfsSync, promises: {statfs}} = fs;
	fs.statfsSync = target => change(statfsSync(target));
	fs.promises.statfs = async target => change(await statfs(target));
	t.teardown(() => {
		fs.statfsSync = statfsSync;
		fs.promises.statfs = statfs;
	});
}

test.serial('space is counted in fragments, however large the preferred block is', async t => {
	const root = makeTree(t);
	const [, line] = execFileSync('df', ['-Pk', root], {encoding: 'utf8'}).split('\n');
	const total = Number(line.split(/\s+/)[1]) * 1024;
	// Only Linux tells the two sizes apart.
	withFigures(t, figures => ({...figures, bsize: process.platform === 'linux' ? 2 ** 20 : figures.bsize}));
	t.like(await diskHeadroomAsync(path.join(root, 'new')), {total});
	t.like(diskHeadroom(root), {total});
});

test.serial('no free inode means no room, except where inodes are not counted', t => {
	let files = 100;
	withFigures(t, figures => ({...figures, files, ffree: 0}));
	t.like(diskHeadroom(makeTree(t)), {free: 0, isOutOfInodes: true});
	files = 0;
	t.true(diskHeadroom(makeTree(t)).free > 0);
});
