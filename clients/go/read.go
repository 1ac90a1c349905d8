package zabra

import (
	"context"
	"time"

	"zabra/internal/pb"
)

// A Zxid is a write's place in history. Later writes have higher ones.
type Zxid uint64

// A Stat is a node's metadata, field for field as ZooKeeper has it.
type Stat struct {
	// The writes that created the node, last set its data, and last created or deleted a child.
	Czxid, Mzxid, Pzxid Zxid
	Ctime, Mtime        time.Time
	// How often its data, its children and its ACL have changed.
	Version, Cversion, Aversion int32
	// EphemeralOwner is the id of the session whose end deletes it, or 0.
	EphemeralOwner          uint64
	DataLength, NumChildren uint32
}

// A Node is a node as it was at one zxid.
type Node struct {
	Path string
	Data []byte
	Stat Stat
	// Zxid is when it was read. A watch that starts after this misses nothing.
	Zxid Zxid
}

// A ReadOption changes how fresh a read is. By default, it reflects every write that completed before it.
type ReadOption func(*pb.GetRequest)

// WithLocal has a server answer from its own copy, which needs no quorum and may be out of date.
func WithLocal() ReadOption {
	return func(request *pb.GetRequest) { request.Local = true }
}

// Get reads a node.
func (c *Client) Get(ctx context.Context, path string, options ...ReadOption) (Node, error) {
	request := getRequest(path, options)
	reply, err := c.reader(request.Local).do(ctx, &pb.Call{Kind: &pb.Call_Get{Get: request}})
	if err != nil {
		return Node{}, err
	}
	found := reply.GetGet()
	return Node{Path: path, Data: found.Data, Stat: statOf(found.Stat), Zxid: Zxid(found.Zxid)}, nil
}

// Exists reads a node's stat, and reports whether there is such a node.
func (c *Client) Exists(ctx context.Context, path string, options ...ReadOption) (Stat, bool, error) {
	request := getRequest(path, options)
	reply, err := c.reader(request.Local).do(ctx, &pb.Call{Kind: &pb.Call_Exists{Exists: request}})
	if err != nil {
		return Stat{}, false, err
	}
	found := reply.GetExists()
	return statOf(found.Stat), found.Exists, nil
}

// List returns the names of a node's children, in byte order. Each MiB of names is read at its own zxid.
func (c *Client) List(ctx context.Context, path string, options ...ReadOption) ([]string, error) {
	request := &pb.ListRequest{Path: path, Local: getRequest(path, options).Local}
	var names []string
	for {
		reply, err := c.reader(request.Local).do(ctx, &pb.Call{Kind: &pb.Call_List{List: request}})
		if err != nil {
			return nil, err
		}
		page := reply.GetList()
		names = append(names, page.Children...)
		if request.PageToken = page.NextPageToken; request.PageToken == "" {
			return names, nil
		}
	}
}

// GetACL reads a node's ACL.
func (c *Client) GetACL(ctx context.Context, path string, options ...ReadOption) ([]Grant, Stat, error) {
	request := getRequest(path, options)
	reply, err := c.reader(request.Local).do(ctx, &pb.Call{Kind: &pb.Call_GetAcl{GetAcl: request}})
	if err != nil {
		return nil, Stat{}, err
	}
	found := reply.GetGetAcl()
	acl := make([]Grant, len(found.Acl))
	for i, grant := range found.Acl {
		acl[i] = Grant{Scheme: grant.Scheme, ID: grant.Id, Perms: Perms(grant.Perms)}
	}
	return acl, statOf(found.Stat), nil
}

func (c *Client) reader(isLocal bool) *pipeline {
	if isLocal {
		return c.localReads
	}
	return c.reads
}

func getRequest(path string, options []ReadOption) *pb.GetRequest {
	request := &pb.GetRequest{Path: path}
	for _, option := range options {
		option(request)
	}
	return request
}

func statOf(stat *pb.Stat) Stat {
	if stat == nil {
		return Stat{}
	}
	return Stat{
		Czxid: Zxid(stat.Czxid), Mzxid: Zxid(stat.Mzxid), Pzxid: Zxid(stat.Pzxid),
		Ctime: time.UnixMilli(stat.Ctime), Mtime: time.UnixMilli(stat.Mtime),
		Version: stat.Version, Cversion: stat.Cversion, Aversion: stat.Aversion,
		EphemeralOwner: stat.EphemeralOwner, DataLength: stat.DataLength, NumChildren: stat.NumChildren,
	}
}
