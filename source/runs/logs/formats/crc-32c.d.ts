// The package has types only for its plain CRC-32.
declare module 'crc-32/crc32c.js' {
	const crc32c: {buf: (data: Uint8Array) => number};
	export default crc32c;
}
