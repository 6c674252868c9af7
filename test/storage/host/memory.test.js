import test from 'ava';
import {makeTree} from '../../helpers/tree.js';
import {memoryHeadroom, peakRssKb} from '#source/storage/host/memory.js';

const gib = 2 ** 30;
const meminfo = {
	'proc/meminfo': `MemTotal: ${100 * (2 ** 20)} kB\nMemFree: 5 kB\nMemAvailable: ${60 * (2 ** 20)} kB\n`,
};
const version2 = (group, subtree = '/') => ({
	...meminfo,
	'proc/self/cgroup': `0::${group}\n`,
	'proc/self/mountinfo': `30 24 0:26 ${subtree} /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw\n`,
});

test('without a cgroup limit, the headroom is the host\'s MemAvailable', t => {
	const root = makeTree(t, {...version2('/job'), 'sys/fs/cgroup/job/memory.max': 'max\n'});
	t.deepEqual(memoryHeadroom(root), {
		hostAvailable: 60 * gib,
		hostTotal: 100 * gib,
		cgroupAvailable: undefined,
		available: 60 * gib,
		total: 100 * gib,
	});
});

test('a limit on an ancestor applies, with its page cache and reclaimable slab counted as free', t => {
	const root = makeTree(t, {
		...version2('/job/step'),
		'sys/fs/cgroup/job/step/memory.max': 'max\n',
		'sys/fs/cgroup/job/memory.max': `${8 * gib}\n`,
		'sys/fs/cgroup/job/memory.current': `${7 * gib}\n`,
		'sys/fs/cgroup/job/memory.stat': `inactive_file ${gib}\nactive_file ${gib}\nslab_reclaimable ${gib}\n`,
	});
	t.like(memoryHeadroom(root), {cgroupAvailable: 4 * gib, available: 4 * gib, total: 8 * gib});
});

test('a container that mounts only its own subtree is read at the mount point', t => {
	const root = makeTree(t, {
		...version2('/docker/abc', '/docker/abc'),
		'sys/fs/cgroup/memory.high': `${2 * gib}\n`,
		'sys/fs/cgroup/memory.current': `${gib}\n`,
	});
	t.is(memoryHeadroom(root).available, gib);
});

test('version 1 is read, and its huge number means no limit', t => {
	const root = makeTree(t, {
		...meminfo,
		'proc/self/cgroup': '5:cpu,cpuacct:/other\n4:memory:/job\n0::/\n',
		'proc/self/mountinfo': '31 24 0:27 / /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory\n',
		'sys/fs/cgroup/memory/memory.limit_in_bytes': '9223372036854771712\n',
		'sys/fs/cgroup/memory/job/memory.limit_in_bytes': `${90 * gib}\n`,
		'sys/fs/cgroup/memory/job/memory.usage_in_bytes': `${25 * gib}\n`,
		'sys/fs/cgroup/memory/job/memory.stat': `inactive_file 7\ntotal_inactive_file ${5 * gib}\n`,
	});
	t.like(memoryHeadroom(root), {cgroupAvailable: 70 * gib, available: 60 * gib, total: 100 * gib});
});

test('without /proc, the figures are those that Node reports', t => {
	const {available, total} = memoryHeadroom(makeTree(t));
	t.true(available > 0 && available <= total);
});

test('peak memory counts what has been touched', t => {
	const touched = new Uint8Array(128 * (2 ** 20)).fill(1);
	t.true(peakRssKb() >= touched.length / 1024);
});
