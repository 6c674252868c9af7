// What a back end provides. The rest of ckptop calls the functions in files.ts, which pick the back end by location.

/** Only a listing and a stat that does not follow links report `link`. `other` is a pipe, socket or device. */
export type Kind = 'file' | 'directory' | 'link' | 'other';

export type DirectoryEntry = {name: string; kind: Kind};

/** What a filesystem knows of a file, and a bucket does not. */
export type DiskStats = {
	device: bigint;
	inode: bigint;
	/** Less than the size if the file has holes, or if the filesystem compresses it. */
	allocatedBytes: number;
	/** The permission bits, with setuid, setgid and sticky. */
	mode: number;
	owner: number;
	group: number;
	hardLinks: number;
	/** The ctime, in nanoseconds since 1970. */
	changedNs: bigint;
	/** The birth time. A filesystem that has none reports 0 or the ctime. */
	createdNs: bigint;
};

export type Stats = {
	kind: Kind;
	size: number;
	/** The mtime, in whole milliseconds since 1970. */
	modifiedAt: number;
	modifiedNs: bigint;
	/** Opaque. It changes whenever the file is written to or replaced. */
	version: string;
	/** Opaque. Two paths have the same identity if they are one file, through whatever links or mounts. */
	identity: string;
	/** Undefined in a bucket. */
	disk?: DiskStats;
};

/** A read or a write may move fewer bytes than it was given. Each returns how many it moved. */
export type Handle = {
	read: (target: Uint8Array, position: number) => number;
	write: (data: Uint8Array, position: number) => number;
	close: () => void;
};

/** `update` opens an existing file for writing. `create` empties or makes one, and `create-new` fails if it exists. */
export type OpenMode = 'read' | 'update' | 'create' | 'create-new';

/**
A range that will be read from its start to its end, evenly between two moments. The moments are on any scale, and only
say in which order bytes are needed: ranges whose moments overlap are read side by side.
*/
export type ExpectedRead = {path: string; offset: number; length: number; from: number; until: number};

/** What a back end can do. Code outside storage/ asks these, and never which back end it has. */
export type Capabilities = {
	/** A rename replaces a file or a directory in one step, so output can be staged and then swapped in. */
	hasAtomicRename: boolean;
	/** A file can be written at any offset, by several threads. Otherwise it is written from start to end. */
	hasRandomWrites: boolean;
	/** Symbolic links, hard links and mounts, by which one file may have several paths. */
	hasLinks: boolean;
	/** Its size and free space can be measured. */
	hasFreeSpace: boolean;
	/** The system reports changes in a directory, so it need not be polled. */
	hasChangeEvents: boolean;
	/** A directory has an mtime of its own. */
	hasDirectoryTimes: boolean;
	/** An equal `version` proves equal bytes, as an ETag does and an mtime does not. */
	hasContentVersions: boolean;
	/** Each call is a request over the network, which is slow, needs credentials and may be billed. */
	isRemote: boolean;
};

/**
A failure is an error whose `code` is an errno name, such as `ENOENT`.

The synchronous calls serve the format readers and the workers. The asynchronous ones serve the watcher, which must go
on answering keys while a filesystem hangs.
*/
export type BackEnd = {
	/** Undefined if nothing is there. */
	stat: (path: string, followsLinks: boolean) => Stats | undefined;
	statAsync: (path: string, followsLinks: boolean) => Promise<Stats | undefined>;
	/** In no particular order. */
	list: (directory: string) => DirectoryEntry[];
	listAsync: (directory: string) => Promise<DirectoryEntry[]>;
	realPath: (path: string) => string;
	realPathAsync: (path: string) => Promise<string>;
	readFile: (path: string) => Uint8Array;
	readFileAsync: (path: string) => Promise<Uint8Array>;
	open: (path: string, mode: OpenMode) => Handle;
	/** Creates missing parents too, and returns the topmost directory that it made. */
	makeDirectory: (path: string, mode?: number) => string | undefined;
	/** Removes a file or a whole tree, and never follows a link. It is no failure if nothing is there. */
	remove: (path: string) => void;
	removeAsync: (path: string) => Promise<void>;
	/** Removes one file or link, and never a directory. */
	removeFile: (path: string) => Promise<void>;
	/** Fails with `ENOTEMPTY` if anything is in it. */
	removeEmptyDirectory: (path: string) => Promise<void>;
	/** Resolves once the file, or the directory's list of names, would survive a power cut. */
	sync: (path: string) => Promise<void>;
	/** For a back end that caches listings: the next stat or listing of these paths, or below them, asks afresh. */
	refresh?: (paths: string[]) => void;
	/** For a back end with slow requests: what this thread will read next, of `threads` that share the memory. */
	expectReads?: (reads: ExpectedRead[], threads: number) => void;
};
