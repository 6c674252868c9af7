import fs from 'node:fs';
import path from 'node:path';

export type DiskHeadroom = {
	/** Bytes that an ordinary user may still write. */
	free: number;
	total: number;
	isRoot: boolean;
	/** Writes by other hosts raise no events here. */
	isNetwork: boolean;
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

/** The filesystem that `target` is on, or would be on once created, through any symlinks. */
export function diskHeadroom(target: string): DiskHeadroom {
	const existing = nearestExisting(path.resolve(target));
	const {bavail, blocks, bsize, type} = fs.statfsSync(existing);
	return {
		free: bavail * bsize,
		total: blocks * bsize,
		isRoot: fs.statSync(existing).dev === fs.statSync(path.parse(existing).root).dev,
		isNetwork: networkTypes.has(type >>> 0),
	};
}

function nearestExisting(target: string): string {
	let candidate = target;
	while (!fs.existsSync(candidate) && candidate !== path.dirname(candidate)) {
		candidate = path.dirname(candidate);
	}

	return candidate;
}
