// A photo with its point marked, zoom and pan. Photos are decoded ahead so that the next one is instant.
const CLOSE_SIDE = 450; // Pixels of the photo around a point, at first.
const clamp = (value, least, most) => Math.min(Math.max(value, least), most);

export class Viewer {
  #canvas;
  #photos = new Map();
  #item = null;
  #image = null;
  #centre = [0, 0];
  #scale = 1;
  #pointZoom = 1; // The user's zoom on a point carries over to the next.

  constructor(canvas) {
    this.#canvas = canvas;
    new ResizeObserver(() => this.#reset()).observe(canvas);
    canvas.addEventListener("wheel", (event) => {
      event.preventDefault();
      this.zoom(event.deltaY < 0 ? 1.15 : 1 / 1.15);
    });
    canvas.addEventListener("pointermove", (event) => event.buttons === 1 && this.pan(-event.movementX, -event.movementY));
  }

  prepare(items) {
    const wanted = items.map((each) => each.photo).filter((number) => number !== null);
    for (const number of this.#photos.keys()) if (!wanted.includes(number)) this.#photos.delete(number);
    for (const number of wanted) this.#photo(number);
  }

  // Resolves once the item is on the screen, or is known to have no image.
  async show(item) {
    const missing = this.#canvas.parentNode.querySelector(".missing");
    [this.#item, this.#image, missing.textContent] = [item, null, ""];
    this.#draw();
    if (!item) return;
    const image = item.photo === null ? null : await this.#photo(item.photo);
    if (this.#item !== item) return;
    this.#image = image;
    if (!image) missing.textContent = item.photo === null ? "This item has no image." : "This photo cannot be read. Has it been moved?";
    this.#reset();
  }

  toggle() {
    if (!this.#image) return;
    if (Math.abs(this.#scale / this.#fitting - 1) > 0.01) this.#fit();
    else if (this.#item.place && this.#closeScale * this.#pointZoom > 1.01 * this.#fitting) this.#reset();
    else this.zoom(3);
  }

  zoom(factor) {
    if (!this.#image) return;
    if (this.#item.place && this.#scale === this.#fitting) this.#centre = this.#middle;
    this.#scale = clamp(this.#scale * factor, this.#fitting / 2, 100 * this.#fitting);
    if (this.#item.place) this.#pointZoom = this.#scale / this.#closeScale;
    this.#draw();
  }

  // The middle of the view never leaves the photo.
  pan(right, down) {
    if (!this.#image) return;
    const [x, y] = this.#centre, { width, height } = this.#image;
    this.#centre = [clamp(x + right / this.#scale, 0, width), clamp(y + down / this.#scale, 0, height)];
    this.#draw();
  }

  #photo(number) {
    if (!this.#photos.has(number)) {
      const loading = fetch(`photo/${number}`).then((reply) => reply.blob()).then(createImageBitmap);
      this.#photos.set(number, loading.catch(() => void this.#photos.delete(number)));
    }
    return this.#photos.get(number);
  }

  get #middle() {
    return this.#item.place.slice(0, 2).map((each) => each + 0.5); // Of the point's pixel.
  }

  get #fitting() {
    return Math.min(this.#canvas.clientWidth / this.#image.width, this.#canvas.clientHeight / this.#image.height);
  }

  get #closeScale() {
    const side = Math.max(CLOSE_SIDE, 1.3 * this.#item.place[2], 1.3 * this.#item.place[3]);
    return Math.max(this.#fitting, Math.min(this.#canvas.clientWidth, this.#canvas.clientHeight) / side);
  }

  #reset() {
    if (!this.#image) return;
    if (!this.#item.place) return this.#fit();
    [this.#centre, this.#scale] = [this.#middle, this.#closeScale * this.#pointZoom];
    this.#draw();
  }

  #fit() {
    [this.#centre, this.#scale] = [[this.#image.width / 2, this.#image.height / 2], this.#fitting];
    this.#draw();
  }

  #draw() {
    const canvas = this.#canvas, image = this.#image, scale = this.#scale, pen = canvas.getContext("2d");
    [canvas.width, canvas.height] = [canvas.clientWidth * devicePixelRatio, canvas.clientHeight * devicePixelRatio];
    if (!image) return;
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.translate(canvas.clientWidth / 2 - this.#centre[0] * scale, canvas.clientHeight / 2 - this.#centre[1] * scale);
    pen.drawImage(image, 0, 0, image.width * scale, image.height * scale);
    if (this.#item.place) mark(pen, ...[...this.#middle, ...this.#item.place.slice(2)].map((each) => each * scale));
  }
}

// Yellow on a wide black line shows on pale coral and in shadow alike. The point itself stays in view.
function mark(pen, x, y, width, height) {
  if (width || height) pen.rect(x - width / 2, y - height / 2, width, height);
  else {
    pen.arc(x, y, 14, 0, 2 * Math.PI);
    for (const [dx, dy] of [[1, 0], [-1, 0], [0, 1], [0, -1]]) {
      pen.moveTo(x + 14 * dx, y + 14 * dy);
      pen.lineTo(x + 30 * dx, y + 30 * dy);
    }
  }
  for (const [strokeStyle, lineWidth] of [["#000", 7], ["#ffe600", 3]]) {
    Object.assign(pen, { strokeStyle, lineWidth, lineCap: "round" }).stroke();
  }
}
