import {execFile, execFileSync} from 'node:child_process';
import fs from 'node:fs';
import path from 'node:path';
import {promisify} from 'node:util';
import {codeOf} from '../../core/errors.js';
import {tolerate} from '../../core/tolerate.js';

export type DiskHeadroom = {
	/** Bytes that an ordinary user may still write. It is 0 if no inode is free, since no file can then be made. */
	free: number;
	total: number;
	/** Undefined on a filesystem that does not count its inodes. */
	freeInodes?: number;
	isOutOfInodes: boolean;
	isRoot: boolean;
	/** Writes by other hosts raise no events here. */
	isNetwork: boolean;
	/** What is written here is held in RAM, and charged to the writer's cgroup. */
	isMemory: boolean;
};

const networkTypes = new Set(Object.values({
	nfs: 0x69_69,
	lustre: 0x0B_D0_0B_D0,
	gpfs: 0x47_50_46_53,
	ceph: 0x00_C3_64_00,
	beegfs: 0x19_83_03_26,
	weka: 0x18_03_19_77,
	panfs: 0xAA_D7_AA_EA,
	cifs: 0xFF_53_4D_42,
	smb2: 0xFE_53_4D_42,
	fuse: 0x65_73_55_46,
	plan9: 0x01_02_19_97,
}));

const memoryTypes = new Set(Object.values({tmpfs: 0x01_02_19_94, ramfs: 0x85_84_58_F6}));

// The system counts space in fragments, but Node reports only the preferred block size, which on FUSE and virtiofs
// can be 256 times as large. So `stat -f` is asked, once for each device whose block size may differ.
const fragmentSizes = new Map<number, number>();
const fragmentQuery = ['-f', '-c', '%S'];
const usualBlockSize = 4096;

const isNetwork = ({type}: fs.StatsFs): boolean => networkTypes.has(type >>> 0);

function needsFragmentSize(filesystem: fs.StatsFs, device: number): boolean {
	return !fragmentSizes.has(device) && (filesystem.bsize !== usualBlockSize || isNetwork(filesystem));
}

/** The filesystem that `target` is on, or would be on once created, through any symlinks. */
export function diskHeadroom(target: string): DiskHeadroom {
	const absolute = path.resolve(target);
	try {
		const filesystem = fs.statfsSync(absolute);
		const device = fs.statSync(absolute).dev;
		if (needsFragmentSize(filesystem, device)) {
			fragmentSizes.set(device, fragmentSizeOf(absolute));
		}

		return headroomOf(filesystem, device);
	} catch (error) {
		return diskHeadroom(parentOfMissing(absolute, error));
	}
}

/** As `diskHeadroom`, for callers that must not block on a filesystem that hangs. */
export async function diskHeadroomAsync(target: string): Promise<DiskHeadroom> {
	const absolute = path.resolve(target);
	try {
		const filesystem = await fs.promises.statfs(absolute);
		const {dev: device} = await fs.promises.stat(absolute);
		if (needsFragmentSize(filesystem, device)) {
			// eslint-disable-next-line @typescript-eslint/strict-void-return -- Node gives it a promisified form.
			const answer = await promisify(execFile)('stat', [...fragmentQuery, absolute]).catch(() => undefined);
			fragmentSizes.set(device, Number(answer?.stdout ?? 0));
		}

		return headroomOf(filesystem, device);
	} catch (error) {
		return diskHeadroomAsync(parentOfMissing(absolute, error));
	}
}

/** 0 if `stat` cannot say, as on macOS, whose block size is the right unit anyway. */
function fragmentSizeOf(existing: string): number {
	const options = {encoding: 'utf8', stdio: 'pipe'} as const;
	return Number(tolerate(() => execFileSync('stat', [...fragmentQuery, existing], options)) ?? 0);
}

function parentOfMissing(target: string, error: unknown): string {
	if (!['ENOENT', 'ENOTDIR'].includes(codeOf(error) ?? '') || target === path.dirname(target)) {
		throw error;
	}

	return path.dirname(target);
}

function headroomOf(filesystem: fs.StatsFs, device: number): DiskHeadroom {
	const fragmentSize = fragmentSizes.get(device) ?? 0;
	const unit = fragmentSize > 0 ? fragmentSize : filesystem.bsize;
	const freeInodes = filesystem.files > 0 ? filesystem.ffree : undefined;
	return {
		free: freeInodes === 0 ? 0 : filesystem.bavail * unit,
		total: filesystem.blocks * unit,
		freeInodes,
		isOutOfInodes: freeInodes === 0,
		isRoot: device === fs.statSync('/').dev,
		isNetwork: isNetwork(filesystem),
		isMemory: memoryTypes.has(filesystem.type >>> 0),
	};
}
