import path from 'node:path';
import {readCounter, readSystemFile} from './system-file.js';

type Headroom = {available: number; total: number};

const versions = [
	{
		membership: /^\d+:(?:[^:]*,)?memory(?:,[^:]*)?:(.*)$/m,
		mount: / - cgroup \S+ \S*\bmemory\b/,
		limits: ['memory.limit_in_bytes'],
		usage: 'memory.usage_in_bytes',
		cache: ['total_active_file', 'total_inactive_file'],
	},
	{
		membership: /^0::(.*)$/m,
		mount: / - cgroup2 /,
		limits: ['memory.max', 'memory.high'],
		usage: 'memory.current',
		cache: ['active_file', 'inactive_file', 'slab_reclaimable'],
	},
];

type Version = typeof versions[number];

/** What the tightest limit on this process's cgroup, or one above it as with Slurm, still allows. */
export function cgroupHeadroom(root: string, hostTotal: number): Headroom | undefined {
	const memberships = readSystemFile(path.join(root, 'proc/self/cgroup'));
	const mounts = readSystemFile(path.join(root, 'proc/self/mountinfo')).split('\n');
	let tightest: Headroom | undefined;
	for (const version of versions) {
		const group = version.membership.exec(memberships)?.[1];
		const mount = mounts.findLast(line => version.mount.test(line));
		for (const directory of group === undefined || mount === undefined ? [] : lineage(group, mount)) {
			const headroom = headroomOf(path.join(root, directory), version);
			// Version 1 says "no limit" with a huge number.
			if (headroom.total < hostTotal && headroom.available < (tightest?.available ?? Infinity)) {
				tightest = headroom;
			}
		}
	}

	return tightest;
}

// A container sees only its own subtree, mounted from somewhere below the top of the hierarchy.
function lineage(group: string, mount: string): string[] {
	const [subtree = '/', mountPoint = '/'] = mount.split(' ').slice(3);
	const names = path.posix.relative(subtree, group).split('/').filter(Boolean);
	const visible = names.includes('..') ? [] : names;
	return Array.from({length: visible.length + 1}, (_, depth) => path.join(mountPoint, ...visible.slice(0, depth)));
}

function headroomOf(directory: string, version: Version): Headroom {
	const read = (name: string): number => Number.parseInt(readSystemFile(path.join(directory, name)), 10);
	const total = Math.min(...version.limits.map(name => read(name)).filter(limit => Number.isFinite(limit)));
	if (total === Infinity) {
		return {available: total, total};
	}

	// The kernel drops cached pages, dentries and inodes before it kills anything, so they count as free.
	const statistics = readSystemFile(path.join(directory, 'memory.stat'));
	const cache = version.cache.reduce((sum, name) => sum + (readCounter(statistics, name) ?? 0), 0);
	const used = Math.max(0, (read(version.usage) || 0) - cache);
	return {available: Math.max(0, total - used), total};
}
