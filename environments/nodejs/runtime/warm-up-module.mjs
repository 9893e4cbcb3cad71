// The ES module that the runtime loads once before it reports healthy.
export default async () => ({ status: 200, body: { warm: true } });
